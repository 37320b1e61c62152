"""Questions that take many results: when it got worse, and what to ship. Nothing here reads a file."""
