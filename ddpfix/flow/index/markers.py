"""Which of the libraries' names tie code to the launch. It all follows from `libraries`: one entry there is enough."""

from __future__ import annotations

from collections import defaultdict

from ddpfix import libraries
from ddpfix.libraries.schema import LibraryClass, LoaderFactory, Meaning, Preparer, Role, Sharder, Wrapper, words

ACCELERATOR = "accelerate.Accelerator"
_ORDINARY = frozenset(
    {
        *(Role.IS_AVAILABLE, Role.PROCESS, Role.SAME_MODEL, Role.SAME_PAIR, Role.UNWRAP, Role.BARE_WEIGHTS),
        *(Role.OPAQUE_WRAPPER, Role.COPY, Role.NO_GRAD, Role.ENABLE_GRAD, Role.SET_GRAD, Role.SAVE, Role.LOAD),
        *(Role.LOADER, Role.PLAIN_SAMPLER, Role.BATCH_SAMPLER, Role.SAME_ITEMS, Role.PARTIAL, Role.PARSER),
        *(Role.GETENV, Role.ENVIRON, Role.NAMESPACE, Role.TUPLE_CLASS, Role.DICT, Role.EXIT, Role.NEEDS_RUN),
    }
)
"""The roles that any program has a use for. Every other meaning is about the launch."""
WORTH_A_CALL = libraries.FACTORY_KEYWORDS | words("""
    ArgumentParser backward DataLoader distributed elastic_launch exit load_state_dict manual_seed rank
    set_device set_epoch world_size all_gather is_global_zero sync_dist
""")
"""A function with one of these names is interpreted when it is called, but does not make its callers relevant."""


WORTH_A_DECORATOR = words("enable_grad inference_mode module no_grad rank unwrap_model")


def depends_on_launch(meaning: Meaning) -> bool:
    if isinstance(meaning, Wrapper):
        return not meaning.is_transparent
    return not isinstance(meaning, LoaderFactory) and not (isinstance(meaning, Role) and meaning in _ORDINARY)


def is_marker(meaning: Meaning) -> bool:
    """Whether it is reason enough to run a file. Many a script for one GPU counts them."""
    if isinstance(meaning, LibraryClass):
        return bool(meaning.hooks or meaning.launcher)
    return depends_on_launch(meaning) and meaning not in (Role.GPU_COUNT, Role.START_RUN)


def depends_on_wrapper(attribute: str) -> bool:
    return attribute not in libraries.torch.MODULE_NAMES


def is_maker(meaning: Meaning) -> bool:
    if isinstance(meaning, LibraryClass):
        return bool(meaning.hooks)
    is_wrapper = isinstance(meaning, Wrapper) and meaning.is_parallel
    return is_wrapper or isinstance(meaning, Preparer | Sharder) or meaning is Role.DISTRIBUTED_SAMPLER


def _spellings() -> dict[str, list[list[str]]]:
    found = defaultdict(list)
    for key in (key for key, meaning in libraries.MEANINGS.items() if is_marker(meaning)):
        package, *parts = key.replace(":", ".").strip(".*").split(".")
        found[package].append(parts)
    return found


SPELLINGS = _spellings()
"""For each package, the rest of each marker's dotted name. A file that uses the marker spells every part."""
