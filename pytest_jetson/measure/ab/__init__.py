"""A live A/B of two engines."""
