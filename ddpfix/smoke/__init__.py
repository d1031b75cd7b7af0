"""Rehearse a training script in each launch, on the CPU.

`launch` starts the script under a `supervisor`, with `runtime` loaded into each of its processes. They write to a
journal, which `history` replays and `verdict` judges.
"""
