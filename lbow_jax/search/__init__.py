"""Search for the output of a model."""
