"""Whole systems: building, translating and tuning."""
