"""Choosing the roots, running them on every core, and merging their results."""
