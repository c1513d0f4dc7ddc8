"""Journals, model providers, MCP, logs and traces."""
