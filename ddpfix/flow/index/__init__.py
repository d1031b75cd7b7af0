"""The files of a project, their syntax and their imports. Shared between roots, and never changed by one."""
