"""Decisions as pure functions, the tool contract and the ports."""
