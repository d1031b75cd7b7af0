"""Results, for people and for programs. Only the modules for the terminal import rich."""
