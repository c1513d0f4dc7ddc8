"""Teams of LLM agents that are safe to leave running.

The exports are listed in `__init__.pyi`. Each loads on first use, so that the command line and the file parsers'
subprocess pay only for what they touch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
