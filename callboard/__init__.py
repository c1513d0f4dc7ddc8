"""Teams of LLM agents that are safe to leave running.

A run is a log of events, and all its state is folded from them. To read the code, start with the path of a tool call
in `actors/task/tool_call.py`, and the rule that it follows in `core/tools/calls.py`.

    hosts/       the command line, the terminal view, the editor protocol and the HTTP server
    api/         the classes that programs use
    actors/      the runtime, which does the I/O
    core/        the rules, as pure functions
    messages/    events and other frozen types
    toolkit/     the built-in tools, and `guards/` the policy's checks of the disk
    adapters/    journals, model providers, MCP, logs and traces

The exports are listed in `__init__.pyi`. Each loads on first use, so that the command line and the file parsers'
subprocess pay only for what they touch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
