"""The journal on each kind of store."""
