"""Scripted models, protocol fakes, conformance suites and crash tests."""

from callboard.testing.models import FunctionClient, ScriptedClient

__all__ = ["FunctionClient", "ScriptedClient"]
