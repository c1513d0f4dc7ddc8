"""What a user holds: agents, teams, runs and pools."""
