"""The code that runs inside the user's processes.

It is loaded by path under the name `_ddpfix_runtime`, so its imports are relative. It may use only the standard library
of Python 3.8, and torch from 1.12 on. It judges nothing: it writes what happens to a journal that ddpfix reads.
"""
