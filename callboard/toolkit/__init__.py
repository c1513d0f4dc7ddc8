"""Bounded tools for files, the shell, git and the web. Each also works alone, as a library call."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
