"""Libraries that write files in native code, over a real run's files and into a new folder."""

import importlib
import logging
import os
import shelve
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from checks import run_all

os.makedirs("fresh")
FOLDERS = (".", "fresh")


def check_torch_save():
    for path in (Path(folder, "last.pt") for folder in FOLDERS):
        for options in ({"_use_new_zipfile_serialization": False}, {}):
            torch.save(torch.ones(2), path, **options)
            assert torch.load(str(path)).sum() == 2
        if hasattr(torch, "accelerator"):
            assert torch.load(path, mmap=True).sum() == 2


def check_torchscript():
    for folder in FOLDERS:
        torch.jit.script(torch.nn.ReLU()).save(f"{folder}/script.pt")
        assert torch.jit.load(f"{folder}/script.pt", map_location="cuda")(torch.ones(1)) == 1


def check_safetensors():
    if importlib.util.find_spec("safetensors"):
        from safetensors.torch import load_file, save_file

        for folder in FOLDERS:
            save_file({"w": torch.ones(2)}, f"{folder}/model.safetensors")
            assert load_file(f"{folder}/model.safetensors", device="cuda:0")["w"].sum() == 2


def check_numpy():
    for folder in FOLDERS:
        np.save(f"{folder}/array.npy", np.arange(3))
        np.savez(f"{folder}/arrays.npz", a=np.arange(3))
        np.arange(3).tofile(f"{folder}/raw.bin")
        assert np.load(f"{folder}/array.npy").sum() == np.load(f"{folder}/arrays.npz")["a"].sum() == 3
        assert np.fromfile(f"{folder}/raw.bin", dtype=int).sum() == 3
    mapped = np.memmap("tokens.bin", mode="r+")
    mapped[0] = ord("R")
    mapped.flush()
    assert Path("tokens.bin").read_text() == "Real"


def check_databases():
    database = sqlite3.connect("runs.db")
    database.execute("insert into runs values (2)")
    database.commit()
    assert sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select * from runs").fetchall() == [(1,), (2,)]
    with shelve.open("fresh/shelf") as shelf:
        shelf["key"] = 1


def check_logging():
    logging.FileHandler("train.log").emit(logging.makeLogRecord({"msg": " and more"}))
    assert Path("train.log").read_text() == "real and more\n"


def check_saving_through_a_temporary_file():
    for folder in (None, "."):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(b"new")
        os.replace(draft.name, "best.pt")
        assert Path("best.pt").read_text() == "new"


def check_links_to_real_files():
    link = os.path.join(tempfile.mkdtemp(), "link")
    os.symlink(os.path.abspath("linked.pt"), link)
    torch.save(1, link)
    assert torch.load("linked.pt") == 1


def check_importing_what_was_written():
    Path("fresh/generated.py").write_text("ANSWER = 42")
    assert importlib.import_module("fresh.generated").ANSWER == 42


def check_other_programs():
    subprocess.run([sys.executable, "-c", "open('child.txt', 'w').write('child')"], env={}, check=True)
    assert subprocess.check_output(["cat", "child.txt"]) == b"child"


run_all(globals())
