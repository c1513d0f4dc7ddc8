"""What one model has seen and said, and what the runtime says to it."""
