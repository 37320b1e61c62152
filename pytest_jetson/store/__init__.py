"""Baselines and run records on disk, and other tools' files."""
