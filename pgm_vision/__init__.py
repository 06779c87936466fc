"""Generative models of vision as NumPyro programs, with inference derived from the program."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so the command starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
