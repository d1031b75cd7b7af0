"""The errors that multi-GPU jobs end in: what each comes of, and which rules find that."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Kind = Literal["error", "killed", "timeout", "lost peer", "launcher"]
"""From a cause to its consequences: ranks time out on one that has failed, or lose it, and then the launcher exits."""


class KnownError(NamedTuple):
    pattern: str
    rules: tuple[str, ...]
    explanation: str
    where: Literal["line", "trace", "anywhere"] = "line"
    """Where a finding lies that explains it: on the line that raised, with that line in its trace, or unconnected."""
    smoke: str | None = "--launch ddp"
    """The options with which `ddpfix smoke` shows it. None if a rehearsal on the CPU cannot."""
    kind: Kind = "error"

    def matches(self, text: str) -> bool:
        return re.search(self.pattern, text) is not None


_WRAPPER = r"'\w*(Parallel|DDP|Engine|OptimizedModule|FabricModule)'"
_HANG_RULES = ("lone-collective", "divergent-ranks", "sharded-state", "unused-parameters")
_RANKS_DISAGREE = (
    "A collective waits for every rank. One never came, or came with another call: look for a collective or a forward "
    "pass under a test of the rank, and for a branch or a loop's length that depends on a rank's own data."
)

KNOWN_ERRORS = (
    KnownError(
        r"no attribute '(module|no_sync|join)'",
        ("assumed-wrapper", "unguarded-none"),
        "The code takes the model for a wrapper, in a launch or at a time when it is not wrapped.",
        smoke="",
    ),
    KnownError(
        r"no attribute 'set_epoch'",
        ("assumed-sampler", "unguarded-none"),
        "Only a distributed sampler has `set_epoch`, and this launch uses another sampler, or none.",
        smoke="",
    ),
    KnownError(
        r"'DistributedSampler' object has no attribute",
        ("shared-params",),
        "A sampler stands where its settings were expected, as when two loaders are built from one dict.",
        where="anywhere",
    ),
    KnownError(
        rf"{_WRAPPER} object (has no attribute|is not (subscriptable|iterable))|type {_WRAPPER} has no len",
        ("wrapped-attribute",),
        "The wrapper does not pass on the attributes and methods of the model inside it, which is its `.module`.",
        smoke="--launch dp,ddp",
    ),
    KnownError(
        r"'NoneType'|UnboundLocalError|NameError|You must call wandb\.init",
        ("unguarded-none", "assumed-sampler"),
        "If this happens only on some ranks, an object that one rank makes, such as a logger, is used by all.",
    ),
    KnownError(
        r'key\(s\) in state_dict: "[\w.]*\b(module|_orig_mod)\.',
        ("prefixed-keys",),
        "A wrapper puts `module.` before each key. The checkpoint was saved through one and is loaded without, or the "
        "other way round. Save and load the inner model, and strip the prefix from old checkpoints.",
        where="trace",
        smoke=None,
    ),
    KnownError(
        r"key\(s\) in state_dict: |size mismatch for ",
        ("sharded-state",),
        "The keys differ by more than a wrapper's prefix: the checkpoint is of another model, or of one shard.",
        where="trace",
        smoke=None,
    ),
    KnownError(
        r"Error\(s\) in loading state_dict",
        ("prefixed-keys", "sharded-state"),
        "The checkpoint does not fit the model. Often one of them has a wrapper's `module.` before each key.",
        where="trace",
        smoke=None,
    ),
    KnownError(
        r"Default process group (has not been|is not) initialized",
        ("no-process-group",),
        "A `torch.distributed` call ran before `init_process_group`, or in a launch that never calls it.",
        smoke="--launch single,ddp",
    ),
    KnownError(
        r"sampler option is mutually exclusive with shuffle",
        ("shuffle-with-sampler", "shared-params"),
        "A `DataLoader` takes a sampler or `shuffle=True`, and the distributed launch gives it both.",
        where="trace",
    ),
    KnownError(
        r"An attempt has been made to start a new process",
        ("unguarded-spawn",),
        'Spawned processes import the script again, so it must start them under `if __name__ == "__main__":`.',
        where="trace",
    ),
    KnownError(
        r"unrecognized arguments:.* --local[-_]rank|KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE)'"
        r"|environment variable \w+ expected, but not set",
        ("launcher-mismatch",),
        "The script and its launcher disagree on how the rank arrives. `torchrun` sets `LOCAL_RANK`, "
        "`torch.distributed.launch` also passes `--local-rank`, and plain `python` does neither.",
        where="anywhere",
        smoke="--launch single,ddp",
    ),
    KnownError(
        r"Duplicate GPU detected",
        ("wrong-device", "launcher-mismatch"),
        "Two ranks use one GPU. Each must call `torch.cuda.set_device` with its local rank before its first "
        "collective, and a node must have a GPU for each of its ranks.",
        where="anywhere",
    ),
    KnownError(
        r"invalid device ordinal|[Ii]nvalid device id|deserialize object on CUDA device",
        ("wrong-device",),
        "A rank named a GPU that its node lacks: by its global rank where the local one is meant, by a fixed number, "
        "or through a checkpoint that is loaded without `map_location`.",
        where="anywhere",
        smoke="--launch ddp --nodes 2",
    ),
    KnownError(
        r"[Ee]xpected all tensors to be on the same device|parameters and buffers on device",
        ("wrong-device", "replica-state"),
        "A tensor is on another GPU than this rank's or this replica's, as with a fixed `cuda:0`, or with a tensor "
        "that the model keeps as a plain attribute.",
        where="anywhere",
        smoke="--launch dp,ddp",
    ),
    KnownError(
        r"FileExistsError|Directory not empty",
        ("file-race",),
        "Several ranks changed one path at once. Use `exist_ok=True`, or let one rank do it while the others wait.",
        where="trace",
    ),
    KnownError(
        r"FileNotFoundError|PytorchStreamReader failed|EOFError: Ran out of input|pickle data was truncated",
        ("file-race",),
        "If the job writes this file itself, one rank may have read or removed it before another had written it.",
        where="trace",
    ),
    KnownError(
        r"Expected to have finished reduction",
        ("unused-parameters", "divergent-ranks", "bypassed-sync"),
        "DDP waits for a gradient for every trainable parameter, and the last step left one out. Freeze or remove the "
        "unused layer before the wrap, or pass `find_unused_parameters=True`.",
        where="anywhere",
    ),
    KnownError(
        r"DistributedDataParallel is not needed when",
        ("unused-parameters",),
        "DDP refuses a model that has no trainable parameter. Use a frozen model without a wrapper.",
    ),
    KnownError(
        r"StopIteration.*in replica",
        ("replica-state",),
        "DataParallel's replicas have no `parameters()`, so `next(self.parameters())` fails in a forward pass. Take "
        "the device from an input.",
        smoke="--launch dp",
    ),
    KnownError(
        r"grad can be implicitly created only for scalar outputs|elements cannot be converted to Scalar"
        r"|only one element tensors can be converted",
        ("vector-loss",),
        "Under DataParallel a model that returns its loss gives one for each GPU. Take their `.mean()`.",
        where="trace",
        smoke="--launch dp",
    ),
    KnownError(
        r"'weight' must be 2-D|mat2 must be a matrix|setStorage: |mixed torch\.Tensor and DTensor",
        ("sharded-state",),
        "If the model is sharded, as by FSDP or DeepSpeed, its weights were used without being gathered.",
        where="trace",
    ),
    KnownError(
        r"out of memory",
        (),
        "A device ran out of memory. If only GPU 0 fills up, look for a fixed `cuda:0`, or a load without "
        "`map_location`.",
        smoke=None,
    ),
    KnownError(
        r"ended: killed by |terminated with signal",
        (),
        "The process died without a Python error. SIGKILL most often means that the node ran out of memory, and "
        "SIGSEGV or SIGABRT a crash in native code.",
        smoke=None,
        kind="killed",
    ),
    KnownError(
        r"collective operation timeout|WorkNCCL\(.*timed out|Timed out waiting \d+ms|monitoredBarrier"
        r"|mismatch between collectives",
        _HANG_RULES,
        _RANKS_DISAGREE,
        where="anywhere",
        kind="timeout",
    ),
    KnownError(
        r"Connection (closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|communicator was aborted"
        r"|[Ff]ailed to recv, got 0 bytes|Broken pipe",
        _HANG_RULES,
        "This rank lost a peer. If the peer failed, the cause is in its own log, which may be another node's. If it "
        "simply finished, this rank made a collective call that the peer never made.",
        where="trace",
        kind="lost peer",
    ),
    KnownError(
        r"^KeyboardInterrupt|SignalException",
        _HANG_RULES,
        f"The job was stopped from outside. Had it hung? {_RANKS_DISAGREE}",
        where="trace",
        kind="lost peer",
    ),
    KnownError(
        r"ChildFailedError|ProcessRaisedException|ProcessExitedException|exit status \d"
        r"|CalledProcessError.*(python|torchrun|deepspeed)",
        (),
        "This is only the launcher's report. The rank's own error is not in this log: look for its standard error.",
        kind="launcher",
    ),
)

UNKNOWN_ERROR = KnownError("", (), "ddpfix does not know this error as one that comes of the launch.", smoke="")


def known_error(message: str) -> KnownError:
    return next((error for error in KNOWN_ERRORS if error.matches(message)), UNKNOWN_ERROR)
