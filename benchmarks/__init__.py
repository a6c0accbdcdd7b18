"""Timings, and the studies behind the manual's figures. They run in a checkout."""
