"""The runtime, by lifetime.

`process/` lives as long as a team is in use, `run/` while this process works on a run, and `task/` while it holds a
task. `workflow/` has the runner that drives a task by a function, as `task/agent.py` does by a model.
"""
