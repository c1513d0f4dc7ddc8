"""Teams of LLM agents that are safe to leave running."""
