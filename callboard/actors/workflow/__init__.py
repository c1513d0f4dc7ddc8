"""The runner that drives a task by a Python function, and the `Flow` that the function is given."""
