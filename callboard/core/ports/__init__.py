"""What the runtime needs from the outside: a model, a journal, a content store and hooks."""
