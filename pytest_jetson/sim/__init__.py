"""A simulated board: a sysfs tree and stand-in programs. Nothing in it is a measurement."""
