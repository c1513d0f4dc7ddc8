"""Frozen types that cross every boundary: chat, tasks, effects and events."""
