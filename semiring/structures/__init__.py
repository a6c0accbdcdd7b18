"""Distributions over the outputs of the usual structured prediction problems."""
