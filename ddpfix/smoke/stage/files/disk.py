"""The real file operations, taken before the stage replaces them."""

from io import FileIO
from os import (
    chmod,
    getcwd,
    link,
    listdir,
    lstat,
    mkdir,
    open,
    readlink,
    rename,
    rmdir,
    scandir,
    symlink,
    unlink,
    utime,
)

__all__ = [
    "FileIO", "chmod", "getcwd", "link", "listdir", "lstat", "mkdir", "open",
    "readlink", "rename", "rmdir", "scandir", "symlink", "unlink", "utime",
]  # fmt: skip
