"""Rehearse a training script in each launch, on the CPU.

`launch` starts the script under a `supervisor`, with `runtime` loaded into each of its processes. They write to a
journal, which `history` replays and `verdict` judges: `channels` finds hangs, `drift` unequal weights, and `training`
and `races` the faults that raise nothing. `suitability` skips launches, and `unreached` lists what an ok did not try.
"""
