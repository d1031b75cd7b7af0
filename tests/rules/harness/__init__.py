"""Holds ddpfix to small programs that really run."""
