"""The program that a launch starts in place of the user's script, and that then becomes it."""

import sys

if __name__ == "__main__":
    entry = sys.modules.get("_ddpfix_runtime.entry")
    if entry is None:
        sys.exit(sys.executable + " ignores PYTHONPATH or sitecustomize, so it cannot be rehearsed in")
    entry.run_script()
