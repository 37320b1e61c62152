"""The one exception that users are meant to read."""


class JetsonError(Exception):
    """Bad input or an unusable file. The message is complete without a traceback."""
