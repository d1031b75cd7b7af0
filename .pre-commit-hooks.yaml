# A change in one file can break another, so both hooks look at the whole project, and not at the changed files alone.
- id: ddpfix-check
  name: ddpfix check
  description: Report PyTorch code that breaks between one GPU and several.
  entry: ddpfix check
  language: python
  files: (\.py|\.ipynb|^pyproject\.toml|^\.ddpfix-baseline\.json)$
  pass_filenames: false
  require_serial: true
- id: ddpfix-apply
  name: ddpfix apply
  description: Fix PyTorch code that breaks between one GPU and several.
  entry: ddpfix apply
  language: python
  files: (\.py|\.ipynb|^pyproject\.toml|^\.ddpfix-baseline\.json)$
  pass_filenames: false
  require_serial: true
