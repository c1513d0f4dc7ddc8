"""What a process has one of for each team: the journal's writer, the heartbeat and, in a pool, the worker."""
