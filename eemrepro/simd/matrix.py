"""Matrix products and copies, for matrices whose rows are padded to a multiple of `LANE_COUNT`.

At these sizes `multiply_matrices` is faster than BLAS, which first repacks its operands. It also
sums in one fixed order, so a network's result does not depend on the other networks in its stack.
"""

from typing import Any

from ..utils.arrays import Array
from .jit import compile_helper
from .vector import (
    LANE_COUNT,
    WIDE_LANE_COUNT,
    broadcast_scalar,
    load_vector,
    load_vector_like,
    make_wide_zeros,
    reduce_sum,
    store_vector,
)

# Rows of the result that are held in registers. `_multiply_tile` is unrolled for this number.
_TILE_ROW_COUNT = 6
# Elements of the right operand that are held in the CPU cache, as one panel.
_PANEL_SIZE = 64 * 1024
# Columns of one panel. The rest of its size goes to rows.
_MAX_PANEL_WIDTH = 512


@compile_helper
def clear_matrix(matrix: Array) -> None:
    for row in range(len(matrix)):
        for i in range(0, matrix.shape[1], LANE_COUNT):
            store_vector(matrix, row, i, 0)


@compile_helper
def copy_matrix(source: Array, destination: Array) -> None:
    for row in range(len(source)):
        for i in range(0, source.shape[1], LANE_COUNT):
            store_vector(destination, row, i, load_vector(source, row, i))


@compile_helper
def add_weighted_rows(weights: Array, matrix: Array, column: int, initial: Any) -> Any:
    """Return the vector `initial + weights @ matrix[:, column : column + LANE_COUNT]`."""
    for row in range(len(weights)):
        initial += weights[row] * load_vector(matrix, row, column)
    return initial


@compile_helper
def multiply_matrices(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    """Compute `out += a @ b` if `accumulate`, and otherwise `out = a @ b`."""
    panel_width = min(out.shape[1], _MAX_PANEL_WIDTH)
    panel_height = _PANEL_SIZE // panel_width
    for j in range(0, out.shape[1], panel_width):
        for k in range(0, a.shape[1], panel_height):
            _multiply_panel(
                a[:, k : k + panel_height],
                b[k : k + panel_height, j : j + panel_width],
                out[:, j : j + panel_width],
                accumulate or k > 0,
            )


@compile_helper
def _multiply_panel(a: Array, b: Array, out: Array, accumulate: bool) -> None:
    wide_stop = out.shape[1] - out.shape[1] % WIDE_LANE_COUNT
    for i in range(0, len(a), _TILE_ROW_COUNT):
        for j in range(0, wide_stop, WIDE_LANE_COUNT):
            _multiply_tile(a, b, out, accumulate, i, j, make_wide_zeros())
        if wide_stop < out.shape[1]:
            _multiply_tile(a, b, out, accumulate, i, wide_stop, broadcast_scalar(0, out))


@compile_helper
def _multiply_tile(
    a: Array, b: Array, out: Array, accumulate: bool, i: int, j: int, zeros: Any
) -> None:
    """Compute the tile that starts at `out[i, j]` and has as many columns as `zeros` has lanes.

    Tile rows past the end of `a` repeat its last row, and are not stored.
    """
    last_row = len(a) - 1
    i1, i2, i3 = min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
    i4, i5 = min(i + 4, last_row), min(i + 5, last_row)
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros
    for k in range(a.shape[1]):
        b_row = load_vector_like(b, k, j, zeros)
        sum0 += a[i, k] * b_row
        sum1 += a[i1, k] * b_row
        sum2 += a[i2, k] * b_row
        sum3 += a[i3, k] * b_row
        sum4 += a[i4, k] * b_row
        sum5 += a[i5, k] * b_row
    for row_offset, sums in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
        row = i + row_offset
        if row <= last_row:
            result = sums + load_vector_like(out, row, j, zeros) if accumulate else sums
            store_vector(out, row, j, result)


@compile_helper
def add_row_products(a: Array, b: Array, out: Array) -> None:
    """Compute `out += a @ b.T`, in tiles of two rows of `a` by four rows of `b`."""
    for i in range(0, len(a), 2):
        i1 = min(i + 1, len(a) - 1)
        for j in range(0, len(b), 4):
            j1, j2, j3 = min(j + 1, len(b) - 1), min(j + 2, len(b) - 1), min(j + 3, len(b) - 1)
            # s<row><column> accumulates one element of the tile.
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = broadcast_scalar(0, a)
            for k in range(0, a.shape[1], LANE_COUNT):
                a0, a1 = load_vector(a, i, k), load_vector(a, i1, k)
                b0, b1 = load_vector(b, j, k), load_vector(b, j1, k)
                b2, b3 = load_vector(b, j2, k), load_vector(b, j3, k)
                s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
                s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
            for index, sums in enumerate((s00, s01, s02, s03, s10, s11, s12, s13)):
                row, column = i + index // 4, j + index % 4
                if row < len(a) and column < len(b):
                    out[row, column] += reduce_sum(sums)
