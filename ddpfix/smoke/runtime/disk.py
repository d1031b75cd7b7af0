"""The real file operations, taken before the runtime replaces them."""

import fcntl
import io
import os

FileIO = io.FileIO
lockf = fcntl.lockf
open, access, lstat, readlink, getcwd = os.open, os.access, os.lstat, os.readlink, os.getcwd
listdir, scandir, mkdir, rmdir = os.listdir, os.scandir, os.mkdir, os.rmdir
link, symlink, unlink, rename, chmod, utime = os.link, os.symlink, os.unlink, os.rename, os.chmod, os.utime
