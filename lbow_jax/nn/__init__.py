"""Flax modules: pure functions of parameters and keys."""
