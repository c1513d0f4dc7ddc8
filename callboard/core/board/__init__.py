"""A run's shared state, folded from its events, and the decisions that are made on it."""
