"""Makes random file operations under `data`, and prints what each gave. A rehearsal must print what a real run does."""

import glob
import io
import os
import random
import shutil
import stat
import sys
from pathlib import Path

NAMES = ["last.pt", "log.txt", "runs", "exp", "latest", "best.pt", "new"]


def written(file, text):
    with file:
        return file.write(text), file.name


def through_descriptor(path, flags, action):
    descriptor = os.open(path, flags, 0o644)
    try:
        return action(descriptor)
    finally:
        os.close(descriptor)


def in_folder(path, action):
    start = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), start), action()
    finally:
        os.chdir(start)


def describe(path):
    if os.path.islink(path):
        return path, os.readlink(path), os.path.exists(path)
    if os.path.isdir(path):
        return path, "folder"
    return path, Path(path).read_bytes(), stat.S_IMODE(os.stat(path).st_mode)


def everything():
    walk = os.walk("data")
    return sorted(str(describe(os.path.join(top, name))) for top, folders, files in walk for name in folders + files)


def on_file(path, action):
    return action() if not os.path.isdir(path) else None


OPERATIONS = {
    **{mode: lambda a, b, mode=mode: written(open(a, mode), b) for mode in ("w", "a", "x", "r+", "w+", "a+")},  # noqa: SIM115
    "FileIO": lambda a, b: written(io.FileIO(a, "w"), b"raw"),
    "os.open": lambda a, b: through_descriptor(a, os.O_WRONLY, lambda fd: os.write(fd, b"!")),
    "fchmod": lambda a, b: on_file(a, lambda: through_descriptor(a, os.O_RDONLY, lambda fd: os.fchmod(fd, 0o640))),
    "dir_fd": lambda a, b: through_descriptor(a, os.O_RDONLY, lambda fd: os.unlink("last.pt", dir_fd=fd)),
    "read": lambda a, b: Path(a).read_text(),
    "write_bytes": lambda a, b: Path(a).write_bytes(b"bytes"),
    "touch": lambda a, b: Path(a).touch(),
    "truncate": lambda a, b: os.truncate(a, 2),
    "chmod": lambda a, b: on_file(a, lambda: Path(a).chmod(0o600)),
    "utime": lambda a, b: on_file(a, lambda: (os.utime(a, (5, 5)), os.path.getmtime(a))),
    "remove": lambda a, b: os.remove(os.fsencode(a)),
    "unlink": lambda a, b: Path(a).unlink(),
    "rmdir": lambda a, b: os.rmdir(a),
    "rmtree": lambda a, b: shutil.rmtree(a),
    "mkdir": lambda a, b: Path(a).mkdir(),
    "makedirs": lambda a, b: os.makedirs(a + "/", exist_ok=True),
    "rename": lambda a, b: os.rename(a, b),
    "replace": lambda a, b: Path(a).replace(b),
    "move": lambda a, b: shutil.move(a, b),
    "copy2": lambda a, b: shutil.copy2(a, b),
    "copytree": lambda a, b: (
        os.path.realpath(b).startswith(os.path.realpath(a)) or shutil.copytree(a, b, symlinks=True)
    ),
    "symlink": lambda a, b: os.symlink(os.path.basename(a), b),
    "link": lambda a, b: os.path.islink(a) or (os.link(a, b), written(open(b, "a"), "+"), os.remove(b)),  # noqa: SIM115
    "listdir": lambda a, b: sorted(os.listdir(a)),
    "scandir": lambda a, b: sorted((entry.path, entry.is_dir(), entry.is_file()) for entry in os.scandir(a)),
    "glob": lambda a, b: (sorted(glob.glob(a + "/*")), sorted(map(str, Path(a).glob("*.pt")))),
    "chdir": lambda a, b: in_folder(a, lambda: (Path("new").write_text("here"), sorted(os.listdir("../")) and 0)),
    "realpath": lambda a, b: (os.path.relpath(os.path.realpath(a)), os.access(a, os.R_OK)),
}

for seed in range(int(sys.argv[1])):
    os.chdir(str(seed))
    chance = random.Random(seed)
    for _ in range(40):
        name = chance.choice(sorted(OPERATIONS))
        folders = ["data", "data", "data/runs", "data/runs/exp", "data/latest", "data/new"]
        paths = [f"{chance.choice(folders)}/{chance.choice(NAMES)}" for _ in range(2)]
        try:
            answer = OPERATIONS[name](*paths)
        except OSError as error:
            answer = type(error).__name__
        print(seed, name, paths, answer)
    print(everything())
    os.chdir("..")
