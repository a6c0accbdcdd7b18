"""The decoder: parsing, and search with a language model."""
