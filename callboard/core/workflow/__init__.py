"""What a workflow has done so far, and the decisions behind its own steps."""
