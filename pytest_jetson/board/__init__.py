"""The board: identity, power modes, clocks, telemetry and the lock."""
