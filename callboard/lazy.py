"""Exports that load on first use."""

from importlib import import_module


def load(package: str, homes: dict[str, str], name: str) -> object:
    """A package's `__getattr__`. `homes` has the names that each of its modules gives it."""
    for module, names in homes.items():
        if name in names.split():
            return getattr(import_module(f"{package}.{module}"), name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
