"""GPUs that are not there. All work is done on the CPU.

Code outside torch is told that there are GPUs. torch's own code is not, so it takes its CPU paths in every version.
"""
