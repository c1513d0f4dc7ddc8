"""The runtime, by lifetime: `process/` lives as long as a team is in use, `run/` while this process works on a run,
and `task/` while it holds a task. `docs/architecture.md` has the diagram."""
