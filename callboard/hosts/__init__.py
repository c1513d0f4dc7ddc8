"""Programs around a team: the command line, the full-screen view and the editor protocol."""
