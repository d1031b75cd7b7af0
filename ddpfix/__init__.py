"""Find and fix PyTorch code that breaks between one GPU and several.

The command line is the public interface. Of the Python names, only `__version__` is public.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
