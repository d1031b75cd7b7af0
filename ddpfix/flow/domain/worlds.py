"""A *world* is one process in one launch. A set of worlds is a bit mask, and the simplest kind of condition."""

from ddpfix.findings import Launch

Cond = int

NEVER = 0
SINGLE = 1
DP = 2
MAIN_RANK = 4
OTHER_RANK = 8
ONE_PROCESS = SINGLE | DP
DDP = MAIN_RANK | OTHER_RANK
FIRST_PROCESS = ONE_PROCESS | MAIN_RANK
ALWAYS = ONE_PROCESS | DDP
WORLDS_OF: dict[Launch, Cond] = {"single": SINGLE, "dp": DP, "ddp": DDP}
