"""Dates, as records hold them and people type them."""

from datetime import datetime, timezone

from pytest_jetson.errors import JetsonError


def parse_time(text: str) -> datetime:
    """In UTC, which is also assumed where no zone is given."""
    try:
        time = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))  # Python 3.10 does not know Z.
        return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        raise JetsonError(f"expected a date such as 2026-03-31 or 2026-03-31T02:00, got {text[:60]!r}") from None
