"""What the calls of Python, NumPy and torch do besides giving a result. What is not listed is unknown."""

from __future__ import annotations

from enum import Enum, auto

from ddpfix.libraries.schema import words


class Purity(Enum):
    PURE = auto()  # its result may share memory with its arguments
    COPIES = auto()  # pure, and its result is new
    OUTPUT = auto()  # writes to the console or the disk
    OBSERVER = auto()  # makes an object whose methods only keep or show what they are given
    MUTATES = auto()  # changes its receiver, or its first argument
    STATEFUL = auto()  # changes the state of the process or of the training, or makes an object that does


def _below(package: str, names: str) -> list[str]:
    return [f"{package}.{name}" for name in names.split()]


_NAMES = {
    Purity.PURE: [
        *_below(
            "builtins", "dict enumerate filter getattr iter list map max min reversed set sorted super tuple vars zip"
        ),
        *words("collections copy.copy itertools numpy torch torchvision.utils.make_grid"),
    ],
    Purity.COPIES: [
        *_below("builtins", "abs all any bool divmod float format hasattr int isinstance len pow range repr round"),
        *_below("builtins", "str sum type ValueError RuntimeError TypeError NotImplementedError"),
        *_below("torch", "cat ones ones_like stack tensor zeros zeros_like"),
        *_below("torch.distributed", "get_rank get_world_size is_available is_initialized"),
        *words("copy.deepcopy datetime json.dumps math os.getpid os.path pathlib pprint.pformat re statistics time"),
    ],
    Purity.OUTPUT: [
        *words("builtins.print json.dump pickle.dump pprint.pprint shutil torch.save warnings.warn yaml.dump"),
        *words("numpy.save numpy.savetxt numpy.savez torchvision.utils.save_image"),
        *_below("os", "makedirs mkdir remove rename replace unlink"),
    ],
    Purity.OBSERVER: [
        *words("builtins.open csv io logging sys.stderr sys.stdout torch.profiler torch.utils.tensorboard"),
        "torch.optim.swa_utils.AveragedModel",
        *words("aim clearml comet_ml loguru mlflow neptune rich swanlab tensorboardX tqdm visdom wandb"),
    ],
    Purity.MUTATES: _below("builtins", "delattr next setattr"),
    Purity.STATEFUL: [
        *words("builtins.exit numpy.random random sys.exit torch.cuda.amp.GradScaler torch.cuda.set_device"),
        *_below("torch", "amp.GradScaler autograd bernoulli distributed manual_seed multinomial nn.init normal optim"),
        *_below("torch", "rand rand_like randint randint_like randn randn_like randperm seed set_grad_enabled"),
    ],
}
_FUNCTIONS = {name: purity for purity, names in _NAMES.items() for name in names}
_UNLISTED = ("torch.hub", "torch.nn.utils", "torch.utils", "torch.nn.parallel", "torch.ops", "torch.multiprocessing")

# The methods of tensors, arrays, modules, optimizers, containers, strings and paths.
_METHOD_NAMES = {
    Purity.PURE: """
        buffers children contiguous copy cpu detach double flatten float get half items joinpath keys long modules
        named_buffers named_modules named_parameters numpy parameters permute reshape squeeze state_dict to transpose
        unsqueeze values view""",
    Purity.COPIES: """
        abs all any argmax astype clamp clone count dim endswith exists exp format get_last_lr get_lr get_scale index
        isoformat item join log lower max mean min norm numel pow replace round size split sqrt startswith std strftime
        strip sum tolist upper""",
    Purity.OUTPUT: "mkdir unlink write_bytes write_text",
    Purity.MUTATES: """
        add append backward clear eval extend insert load_state_dict pop popitem popleft remove setdefault sort step
        train update zero_grad""",
}
_METHODS = {name: purity for purity, names in _METHOD_NAMES.items() for name in names.split()}


def of_function(dotted: str) -> Purity | None:
    """The entry for a name, or for the nearest package above it."""
    if dotted.startswith("torch.") and _is_in_place(dotted):
        return Purity.MUTATES
    while dotted and dotted not in _FUNCTIONS and dotted not in _UNLISTED:
        dotted = dotted.rpartition(".")[0]
    return _FUNCTIONS.get(dotted)


def of_method(name: str) -> Purity | None:
    return Purity.MUTATES if _is_in_place(name) else _METHODS.get(name)


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")
