"""A copy-on-write view of the file system, shared by the processes of one launch."""
