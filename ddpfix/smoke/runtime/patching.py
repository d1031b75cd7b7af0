"""Helpers for monkeypatching libraries."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, Callable, Iterable

Function = Callable[..., Any]


class _BuiltinProxy:
    """Like the built-in function that it replaces, this does not become a method when put in a class."""

    __name__: str

    def __init__(self, call: Function) -> None:
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return BuiltinFunctionType  # torch._dynamo checks this as it is imported.


def proxy_class(real: type, construct: Function) -> type:
    """A class that passes for `real`, but is constructed in another way."""

    class ProxyType(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return ProxyType(real.__name__, (), {"__module__": real.__module__})


def wrap(owner: Any, name: str, replacement: Function) -> None:
    """Make `owner.name(...)` call `replacement(original, ...)`. A name that this version lacks is passed over."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def call(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if isinstance(original, type):
        setattr(owner, name, proxy_class(original, call))
        return
    patched: Any = _BuiltinProxy(call) if isinstance(original, BuiltinFunctionType) else call
    functools.update_wrapper(patched, original)
    if isinstance(owner, ModuleType):  # So that pickle finds it.
        patched.__module__, patched.__name__, patched.__qualname__ = owner.__name__, name, name
    setattr(owner, name, patched)


def wrap_everywhere(module: ModuleType, replacements: dict[str, Function], holders: Iterable[Any]) -> None:
    """Wrap a module's functions, also in the modules and classes that have already imported them by name."""
    patched = {}
    for name, replacement in replacements.items():
        original = getattr(module, name, None)
        if original is not None:
            wrap(module, name, replacement)
            patched[id(original)] = getattr(module, name)
    for holder in holders:
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value.__func__ if type(value) is staticmethod else value) in patched:
                setattr(holder, name, patched[id(getattr(holder, name))])


def modules_under(*packages: str) -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name.startswith(packages)]


class _Override:
    """A module's attribute that has another value for some of its readers."""

    def __init__(self, name: str, value: object, applies_to: Callable[[FrameType], bool]) -> None:
        self._name, self._value, self._applies_to = name, value, applies_to

    def __get__(self, module: ModuleType | None, owner: type | None = None) -> object:
        if module is None or self._applies_to(sys._getframe(1)):
            return self._value
        try:
            return vars(module)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, module: ModuleType, value: object) -> None:
        self._value = vars(module)[self._name] = value

    def __delete__(self, module: ModuleType) -> None:
        delattr(type(module), self._name)
        del vars(module)[self._name]


def override(module: ModuleType, applies_to: Callable[[FrameType], bool], values: dict[str, Any]) -> None:
    """Show other values to the code that `applies_to` picks, for those of the names that the module has."""
    overrides = {name: _Override(name, value, applies_to) for name, value in values.items() if hasattr(module, name)}
    object.__setattr__(module, "__class__", type(type(module).__name__, (type(module),), overrides))


class _ImportWatcher:
    def __init__(self, name: str, action: Function, on_error: Function | None) -> None:
        self._name, self._action, self._on_error = name, action, on_error

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                wrap(spec.loader, "exec_module", self._execute)
                return spec
        return None

    def _execute(self, exec_module: Function, module: ModuleType) -> None:
        if module.__name__ != self._name:  # A loader may serve many modules.
            exec_module(module)
            return
        try:
            exec_module(module)
            self._action(module)
        except Exception as error:
            if self._on_error:
                self._on_error(error)
            raise


def when_imported(name: str, action: Callable[[Any], None], on_error: Function | None = None) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, action, on_error))
