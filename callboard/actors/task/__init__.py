"""What a process has one of for each task that it holds: a supervisor, a runner and a tool executor."""
