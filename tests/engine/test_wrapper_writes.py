"""What one script writes on a wrapper does not excuse another script's read."""

from rules.harness import tool

WRAP = "import torch\n\ndef wrap(model):\n    return torch.nn.DataParallel(model)\n"
WRITES = "import torch\nfrom wraps import wrap\n\nmodel = wrap(torch.nn.Linear(1, 1))\nmodel.names = []\n"
READS = """\
import torch
from wraps import wrap

def train():
    model = torch.nn.Linear(1, 1)
    model.names = []
    print(wrap(model).names)

def run():
    train()

if __name__ == "__main__":
    train()
"""


def test_a_function_with_unknown_callers_does_not_silence_a_script():
    findings = tool.check({"wraps.py": WRAP, "writes.py": WRITES, "reads.py": READS})
    assert [(tool.name_of(one.path), one.span.line) for one in findings] == [("reads.py", 7)]
