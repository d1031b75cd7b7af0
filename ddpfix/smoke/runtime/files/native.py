"""Hand the right path on disk to the libraries that open files in C, C++ or Rust."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from functools import partial
from typing import Any, Callable, NamedTuple

from .. import layers
from ..patching import Function, when_imported, wrap
from . import accesses, changes


def to_read(path: Any) -> str:
    return layers.locate(path).readable_path


def to_write(path: Any) -> str:
    return changes.writable(layers.locate(path), keep_content=False)


def to_update(path: Any) -> str:
    return changes.writable(layers.locate(path))


def to_database(path: Any) -> Any:
    name = os.fsdecode(path)
    if name.startswith("file:"):
        file, mark, query = name[len("file:") :].partition("?")
        return path if "mode=memory" in query else f"file:{to_database(file)}{mark}{query}"
    if name in ("", ":memory:"):
        return path
    for companion in ("-wal", ".db", ".dir", ".pag"):
        to_update(name + companion)
    return to_update(name)


def as_argument(argument: Any) -> Any:
    """An argument for another program: the path on disk, if it names what the script has written."""
    if isinstance(argument, (str, os.PathLike)) and {"/", "."} & set(os.fsdecode(argument)):
        with suppress(OSError, ValueError):
            resolved = layers.locate(argument)
            if resolved.upper == stat.S_IFREG or layers.exists_only_in_overlay(os.fsdecode(argument)):
                return resolved.upper_path
    return argument


_ACTIONS: dict[Function, str] = {to_read: "reads", to_write: "writes"}


class Opener(NamedTuple):
    module: str
    function: str
    position: int
    keyword: str
    redirect: Callable[[Any], Any]
    switch: str = ""
    """The keyword of the next argument, if that says whether the file is written."""


OPENERS = (
    Opener("torch", "_C.PyTorchFileWriter.__init__", 1, "", to_write),
    Opener("torch", "_C.PyTorchFileReader.__init__", 1, "", to_read),
    Opener("torch", "_C.ScriptModule.save", 1, "filename", to_write),
    Opener("torch", "_C.ScriptModule._save_for_mobile", 1, "filename", to_write),
    Opener("torch", "_C.ScriptFunction.save", 1, "filename", to_write),
    Opener("torch", "_C.import_ir_module", 1, "", to_read),
    Opener("torch", "_C._autograd._ProfilerResult.save", 1, "", to_write),
    Opener("torch", "UntypedStorage.from_file", 0, "filename", to_update, "shared"),
    Opener("torch", "from_file", 0, "filename", to_update, "shared"),
    Opener("safetensors", "serialize_file", 1, "filename", to_write),
    Opener("safetensors", "safe_open", 0, "filename", to_read),
    Opener("sqlite3.dbapi2", "connect", 0, "database", to_database),
    Opener("dbm.gnu", "open", 0, "", to_database),
    Opener("dbm.ndbm", "open", 0, "", to_database),
    Opener("cv2", "imwrite", 0, "filename", to_write),
    Opener("cv2", "imread", 0, "filename", to_read),
    Opener("h5py", "File.__init__", 1, "name", to_update, "mode"),
    Opener("pyarrow", "memory_map", 0, "path", to_update, "mode"),
    Opener("pyarrow", "OSFile", 0, "path", to_update, "mode"),
    Opener("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", to_write),
    Opener("pyarrow.parquet.core", "read_table", 0, "source", to_read),
    Opener("torchvision.io.image", "write_file", 0, "filename", to_write),
    Opener("torchvision.io.image", "read_file", 0, "path", to_read),
    Opener("tokenizers", "Tokenizer.save", 1, "path", to_write),
    Opener("tokenizers", "Tokenizer.from_file", 0, "path", to_read),
)


def install() -> None:
    for module in {opener.module for opener in OPENERS}:
        when_imported(module, _redirect_openers)


def _redirect_openers(module: Any) -> None:
    for opener in OPENERS:
        if opener.module == module.__name__:
            *owners, name = opener.function.split(".")
            owner = module
            for part in owners:
                owner = getattr(owner, part, None)
            with suppress(TypeError):  # Some builds make their classes immutable.
                wrap(owner, name, partial(_open, opener))


def _open(opener: Opener, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    arguments = list(args)
    redirect = opener.redirect
    if opener.switch:
        mode = args[opener.position + 1] if len(args) > opener.position + 1 else kwargs.get(opener.switch)
        redirect = redirect if mode and mode not in ("r", "rb") else to_read
    file = args[opener.position] if len(args) > opener.position else kwargs.get(opener.keyword)
    if isinstance(file, (str, os.PathLike)) and (action := _ACTIONS.get(redirect)):
        accesses.note(action, file)
    if len(args) > opener.position:
        arguments[opener.position] = redirected(file, redirect)
    elif opener.keyword in kwargs:
        kwargs[opener.keyword] = redirected(file, redirect)
    return original(*arguments, **kwargs)


def redirected(file: Any, redirect: Callable[[Any], Any]) -> Any:
    if not isinstance(file, (str, os.PathLike)) or re.match(r"(?!file:)\w+://", str(file)):
        return file
    try:
        return redirect(file)
    except OSError:  # Its folder is missing. Let the library fail in its own way.
        return f"{layers.NOWHERE}/{os.path.abspath(file).lstrip('/')}"
