"""The meaning of the standard library."""
