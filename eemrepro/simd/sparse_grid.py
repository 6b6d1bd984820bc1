"""Kernel sums for errors in any range, on a grid that is allocated only near the errors.

A Gaussian is the convolution of two narrower ones. On nodes z spaced 0.4 h apart, the sum of
exp(-(z - e)²/h²) exp(-(z - e')²/h²) is a constant times the kernel at e - e', to 13 digits. Each
error therefore scatters its weight onto the nodes near it, and then gathers their totals.

A box is 16 consecutive nodes, as in the fast Gauss transform. An error touches the box that
contains it and the two adjacent boxes. A hash table with chaining maps a box's center to its index.
`kernel_sums.py` documents the two public functions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..utils.arrays import Array
from .chebyshev_series import MIN_KERNEL_MEAN
from .elementary import exp
from .jit import compile_helper
from .memory import allocate_aligned, allocate_record
from .vector import LANE_COUNT, compute_powers, load_vector, reduce_sum, store_vector

# In bandwidths. A node spacing of 0.4 gives 13 digits.
_MAX_BOX_WIDTH = 0.4 * LANE_COUNT
# The nodes of the left, middle and right box, in node spacings from the center of the middle one.
_NODES = np.arange(3 * LANE_COUNT).reshape(3, LANE_COUNT) - (3 * LANE_COUNT - 1) / 2
# Beyond this many boxes from 0, float64 barely resolves one bandwidth, so only equal errors
# contribute to each other's sums.
_MAX_BOX_POSITION = 2.0**47
# 2^64 divided by the golden ratio, for Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NO_BOX = -1

_STATE_DTYPE = np.dtype(
    [
        ("box_count", np.int64),
        ("padded_row_count", np.int64),
        ("decay_rate", np.float64),  # (node spacing / bandwidth)²
    ],
    align=True,
)
# The fields of these two dtypes are box indices, or `_NO_BOX`.
_ROW_BOXES_DTYPE = np.dtype(
    [("left", np.int32), ("middle", np.int32), ("right", np.int32)], align=True
)
_LINKS_DTYPE = np.dtype(
    [("left", np.int32), ("right", np.int32), ("next_in_bucket", np.int32)], align=True
)


class SparseGrid(NamedTuple):
    state: Any  # a record of `_STATE_DTYPE`, which describes the stored errors
    row_boxes: Array  # (padded rows,): the three boxes that each error touches
    offsets: Array  # (1, padded rows): from the middle box's center, in node spacings
    first_terms: Array  # (1, padded rows): of each error's geometric sequence
    common_ratios: Array  # (1, padded rows): of the same sequence
    buckets: Array  # the first box of each hash value
    links: Array  # (boxes,): the adjacent boxes, and the next one with the same hash value
    centers: Array  # (boxes,)
    node_sums: Array  # (boxes, LANE_COUNT)
    scratch: Array  # (6, 1, padded rows), for the caller

    @classmethod
    def allocate(cls, padded_row_count: int) -> SparseGrid:
        max_box_count = 3 * padded_row_count  # memory is touched only for the boxes in use
        row_buffers = np.zeros((9, 1, padded_row_count))
        return cls(
            state=allocate_record(_STATE_DTYPE),
            row_boxes=np.empty(padded_row_count, _ROW_BOXES_DTYPE),
            offsets=row_buffers[0],
            first_terms=row_buffers[1],
            common_ratios=row_buffers[2],
            buckets=np.empty(2 * padded_row_count, np.int32),
            links=np.empty(max_box_count, _LINKS_DTYPE),
            centers=np.empty(max_box_count),
            node_sums=allocate_aligned(max_box_count, LANE_COUNT, dtype=np.float64),
            scratch=row_buffers[3:],
        )


def prepare_kernel_sums(grid: SparseGrid, errors: Array, weights: Array, bandwidth: float) -> float:
    """Assign each error of positive weight to its boxes, and return the node spacing."""
    # With five significant bits in the box width, every center and offset is exact.
    last_bit = 2.0 ** (np.floor(math.log2(_MAX_BOX_WIDTH * bandwidth)) - 4)
    box_width = np.floor(_MAX_BOX_WIDTH * bandwidth / last_bit) * last_bit
    node_spacing = box_width / LANE_COUNT
    decay_rate = (node_spacing / bandwidth) ** 2
    padded_row_count = errors.shape[1]
    state, links, centers = grid.state, grid.links, grid.centers
    state.box_count = 0
    state.padded_row_count = padded_row_count
    state.decay_rate = decay_rate
    buckets = grid.buckets[: 2 * padded_row_count]
    for bucket in range(len(buckets)):
        buckets[bucket] = _NO_BOX

    for row in range(padded_row_count):
        boxes = grid.row_boxes[row]
        boxes.middle = _NO_BOX
        grid.offsets[0, row] = 0
        if weights[0, row] > 0:
            error = np.float64(errors[0, row])
            position = np.floor(error * (1 / box_width) + 0.5)
            is_resolvable = abs(position) < _MAX_BOX_POSITION
            center = position * box_width if is_resolvable else error
            box = _find_or_add_box(center, buckets, links, centers, state)
            if links[box].left == _NO_BOX:
                step = box_width if is_resolvable else math.nan
                links[box].left = _find_or_add_box(center - step, buckets, links, centers, state)
                links[box].right = _find_or_add_box(center + step, buckets, links, centers, state)
            boxes.left, boxes.middle, boxes.right = links[box].left, box, links[box].right
            grid.offsets[0, row] = (error - center) * (1 / node_spacing)

    # With c = decay_rate, exp(-c(z - x)²) is exp(-cz²) times a geometric sequence over the nodes z.
    for i in range(0, padded_row_count, LANE_COUNT):
        x = load_vector(grid.offsets, 0, i)
        store_vector(grid.first_terms, 0, i, exp(decay_rate * x * (2 * _NODES[0, 0] - x)))
        store_vector(grid.common_ratios, 0, i, exp(2 * decay_rate * x))
    return float(node_spacing)


@compile_helper
def _find_or_add_box(
    center: float, buckets: Array, links: Array, centers: Array, state: Any
) -> int:
    """Return the box's index. A `center` of NaN adds a box that is not in the hash table."""
    bits, shift = np.float64(center).view(np.uint64), np.uint64(32)
    hash_value = ((bits ^ (bits >> shift)) * _HASH_MULTIPLIER) >> shift
    bucket = (hash_value * np.uint64(len(buckets))) >> shift
    box = buckets[bucket]
    while box != _NO_BOX:
        if centers[box] == center:
            return int(box)
        box = links[box].next_in_bucket
    new_box = int(state.box_count)
    state.box_count += 1
    centers[new_box] = center
    links[new_box].next_in_bucket = buckets[bucket]
    links[new_box].left = _NO_BOX
    if not math.isnan(center):
        buckets[bucket] = new_box
    return new_box


def compute_kernel_means(
    grid: SparseGrid, weights: Array, weight_sum: float, means: Array, derivatives: Array
) -> bool:
    node_sums = grid.node_sums
    padded_row_count, decay_rate = grid.state.padded_row_count, grid.state.decay_rate
    z_left = load_vector(_NODES, 0, 0)
    z_middle = load_vector(_NODES, 1, 0)
    z_right = load_vector(_NODES, 2, 0)
    gaussian_left = exp(-decay_rate * z_left * z_left)
    gaussian_middle = exp(-decay_rate * z_middle * z_middle)
    gaussian_right = exp(-decay_rate * z_right * z_right)

    # Scatter each error's weight onto the nodes of its three boxes.
    for box in range(grid.state.box_count):
        store_vector(node_sums, box, 0, 0)
    scattered_weight = 0.0
    for row in range(padded_row_count):
        boxes = grid.row_boxes[row]
        left, middle, right = boxes.left, boxes.middle, boxes.right
        if middle != _NO_BOX:
            ratio = grid.common_ratios[0, row]
            terms = compute_powers(ratio) * (grid.first_terms[0, row] * weights[0, row])
            box_ratio = ratio**LANE_COUNT
            sums = load_vector(node_sums, left, 0) + terms * gaussian_left
            store_vector(node_sums, left, 0, sums)
            terms *= box_ratio
            sums = load_vector(node_sums, middle, 0) + terms * gaussian_middle
            store_vector(node_sums, middle, 0, sums)
            terms *= box_ratio
            sums = load_vector(node_sums, right, 0) + terms * gaussian_right
            store_vector(node_sums, right, 0, sums)
            scattered_weight += weights[0, row]

    # Gather the totals of the same nodes.
    normalization = math.sqrt(2 * decay_rate / math.pi) / weight_sum
    for row in range(padded_row_count):
        means[0, row], derivatives[0, row] = 0, 0
        boxes = grid.row_boxes[row]
        left, middle, right = boxes.left, boxes.middle, boxes.right
        if middle != _NO_BOX:
            ratio = grid.common_ratios[0, row]
            terms = compute_powers(ratio) * (grid.first_terms[0, row] * normalization)
            box_ratio = ratio**LANE_COUNT
            from_left = load_vector(node_sums, left, 0) * gaussian_left
            from_middle = load_vector(node_sums, middle, 0) * gaussian_middle * box_ratio
            from_right = load_vector(node_sums, right, 0) * gaussian_right * (box_ratio * box_ratio)
            mean = reduce_sum((from_left + from_middle + from_right) * terms)
            first_moment = reduce_sum(
                (from_left * z_left + from_middle * z_middle + from_right * z_right) * terms
            )
            means[0, row] = max(mean - scattered_weight / weight_sum, MIN_KERNEL_MEAN)
            derivatives[0, row] = 2 * decay_rate * (first_moment - grid.offsets[0, row] * mean)
    return True
