"""The array type, chunked iteration, and the rounding of stored metrics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# A temporary float64 copy of a chunk takes 8 MB.
MAX_CHUNK_CELLS = 1_000_000
# Below this magnitude, six decimals would keep fewer than five significant digits.
_MIN_FIXED_POINT_MAGNITUDE = 0.01


def iter_chunks(item_count: int, cells_per_item: int) -> Iterator[slice]:
    """Split `range(item_count)` into slices of up to `MAX_CHUNK_CELLS` cells, or of one item."""
    size = max(1, MAX_CHUNK_CELLS // max(1, cells_per_item))
    return (slice(start, min(start + size, item_count)) for start in range(0, item_count, size))


def round_for_storage(values: ArrayLike) -> Array:
    """Round to six decimals, or small values to six significant digits. The shape is unchanged.

    Regression metrics are in the target's units, so they can be arbitrarily small.
    """
    result = np.array(values, float)
    is_small = np.abs(result) < _MIN_FIXED_POINT_MAGNITUDE
    result[is_small] = [float(f"{value:.6g}") for value in result[is_small]]
    return np.where(is_small, result, result.round(6))
