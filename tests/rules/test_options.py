import pytest
from rules.harness import tool

PROGRAM = """\
import argparse
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--distributed", action="store_true")
parser.add_argument("-s", "--sample", action="store_true")
parser.add_argument("--no-plot", dest="plot", action="store_false")
parser.add_argument("--mode", default="train")
parser.add_argument("--every", type=int, default=0)
parser.add_argument("--resume")
args = parser.parse_args()
if args.distributed:
    dist.init_process_group("gloo")
if {test}:
    dist.barrier()
"""


@pytest.mark.parametrize(
    ("test", "options"),
    [
        ("args.sample", ("with `--sample`",)),
        ("not args.sample", ()),
        ("args.plot", ()),
        ("not args.plot", ("with `--no-plot`",)),
        ("args.mode == 'eval' and args.every > 0", ("with `--every` above 0", "with `--mode eval`")),
        ("args.mode == 'train'", ()),
        ("args.resume is not None", ("with `--resume`",)),
        ("args.sample or args.resume", ()),
        ("args.distributed and dist.get_rank() == 0", ("with `--distributed`",)),
    ],
)
def test_a_finding_names_the_options_that_it_needs(test, options):
    [finding] = tool.check({"train.py": PROGRAM.format(test=test)})
    assert finding.options == options
