"""The runtime: actors that carry out what `core` decides."""
