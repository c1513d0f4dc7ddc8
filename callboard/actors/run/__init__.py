"""What a process has one of for each run that it works on."""
