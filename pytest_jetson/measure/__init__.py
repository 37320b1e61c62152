"""Conducts a measurement: preflight, rounds, watching, soak and A/B."""
