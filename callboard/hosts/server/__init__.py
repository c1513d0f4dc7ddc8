"""The HTTP host. `callboard.server` is its public name."""
