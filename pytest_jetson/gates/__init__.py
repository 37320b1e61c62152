"""Pure functions from evidence and limits to findings."""
