"""Exponential backoff."""


def get_backoff(attempt: int, initial_seconds: float, max_seconds: float, factor: float = 2.0) -> float:
    """Return the delay after failed attempt number `attempt`, counted from 1."""
    return min(initial_seconds * factor ** min(attempt - 1, 64), max_seconds)
