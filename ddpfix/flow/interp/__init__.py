"""An abstract interpreter of Python. It knows no library: `hooks` is where their meaning plugs in."""
