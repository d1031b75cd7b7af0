"""The standard library, and small packages that a training script's values pass through."""

from __future__ import annotations

from ddpfix.libraries.schema import Library, Role, each, words

DRAWS = words("random.choice random.randint random.randrange numpy.random.choice numpy.random.randint os.getpid")
"""They give each process another number, unless the program has set a seed."""

LIBRARY = Library(
    {
        "argparse:ArgumentParser": Role.PARSER,
        "argparse:Namespace": Role.NAMESPACE,
        "absl:FLAGS": Role.FLAGS,
        "types:SimpleNamespace": Role.NAMESPACE,
        "collections:namedtuple": Role.TUPLE_CLASS,
        "collections:OrderedDict": Role.DICT,
        **each("copy", "copy deepcopy", Role.COPY),
        "dataclasses:replace": Role.COPY,
        "functools:partial": Role.PARTIAL,
        "multiprocessing:Process": Role.PROCESS,
        **each("multiprocessing", "get_context set_start_method", Role.START_METHOD),
        "os:environ": Role.ENVIRON,
        "os:getenv": Role.GETENV,
        "sys:exit": Role.EXIT,
        "safetensors:save_file": Role.SAVE,
        "safetensors:load_file": Role.LOAD,
        "tqdm:tqdm": Role.SAME_ITEMS,
        "itertools:islice": Role.SAME_ITEMS,
    },
    properties=frozenset({"os:environ"}),
)
