"""Deterministic subsampling."""

from .arrays import Array


def subsample_evenly[T: (list[Array], list[str], Array)](items: T, max_count: int) -> T:
    """Slice the first axis with the smallest step that leaves at most `max_count` items."""
    step = max(1, (len(items) - 1) // max_count + 1)
    return items[::step]
