"""Settings that make a property test quick, and the same on every run."""

from hypothesis import HealthCheck, settings

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
