"""Small programs with known faults, and ways to put them into other shapes."""

import json

WRAP = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stride = 8
        self.names = ["cat"]


model = Net()
if torch.cuda.device_count() > 1:
    model = nn.DataParallel(model)
"""
READ_LINE = WRAP.count("\n") + 1
READS = WRAP + "print(model.stride)\n"
"""One `wrapped-attribute` on `READ_LINE`, with a safe fix."""

TWO_RULES = READS + "print(model.module.names)\n"
"""An `assumed-wrapper` as well."""

PROBES = WRAP + 'if hasattr(model, "stride"):\n    print("has a stride")\n'
"""One `wrapped-probe`, with an unsafe fix."""

ACROSS_FILES = {
    "train.py": "from show import show\n" + WRAP + "show(model)\n",
    "show.py": "def show(net):\n    print(net.stride)\n",
}
"""The wrap is in one file, and the fault in the other."""


def notebook(*cells: str, **layout) -> str:
    """A Markdown cell, then these cells of code."""
    code = [
        {
            "cell_type": "code",
            "execution_count": 1,
            "metadata": {"source": "print(model.stride)"},
            "outputs": [{"name": "stdout", "output_type": "stream", "text": ["é print(model.stride)\n"]}],
            "source": cell.removesuffix("\n").splitlines(keepends=True),
        }
        for cell in cells
    ]
    title = {"cell_type": "markdown", "metadata": {}, "source": ["print(model.stride)"]}
    content = {"cells": [title, *code], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(content, **{"indent": 1, "ensure_ascii": False} | layout) + "\n"
