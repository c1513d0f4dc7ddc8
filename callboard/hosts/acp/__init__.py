"""A team as an agent for editors, on the official SDK of the Agent Client Protocol."""
