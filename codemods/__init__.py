"""libcst transformers, one for each kind of edit. Only `codemods.edits` can be imported without libcst."""
