"""`python -m ddpfix`."""

import os
import sys

if __name__ == "__main__":
    # Python has put the working directory first on the path. That is the user's project, whose own `codemods` or
    # `click.py` must not be imported. The exception is ddpfix's checkout.
    if sys.path[0] in ("", os.getcwd()) and os.getcwd() != os.path.dirname(os.path.dirname(os.path.abspath(__file__))):
        del sys.path[0]

    from ddpfix.cli import main

    main()
