"""Frozen values and units that every package shares."""
