"""Detection of rows that are equal, or nearly equal, more often than chance explains.

A pattern is a distinct row. Every `columns` argument is a sequence of arrays of shape (n_rows,).
"""

from collections.abc import Sequence

import numpy as np

from ..utils.arrays import Array
from ..utils.sampling import subsample_evenly
from . import thresholds
from .findings import Finding

# Wider tables skip the tests on neighbouring patterns, which sort the patterns once per column.
_MAX_NEIGHBOR_TEST_COLUMN_COUNT = 50
# Once all repeated patterns are this improbable, further columns cannot change the decision.
_NEGLIGIBLE_PROBABILITY = 1e-9
# These three sample sizes bound the running time of the search for near-duplicates.
_SAMPLED_COLUMN_COUNT = 32
_RANK_SAMPLE_ROW_COUNT = 2000
_QUERY_ROW_COUNT = 100
# Queries are batched to bound the memory of their distances to all rows.
_QUERY_BATCH_COUNT = 10
# The k-d tree may miss rows in the outer third of the radius, which lies in the distance gap.
_KD_TREE_EPS = 0.5


def detect_duplicates(columns: Sequence[Array], numeric_columns: list[Array]) -> list[Finding]:
    """Find exact duplicates in `columns`, and near-duplicates in `numeric_columns`."""
    row_hashes = hash_rows(columns)
    codes_by_kind = {
        "duplicates": _group_duplicates(columns, row_hashes),
        "near-duplicates": _group_near_duplicates(numeric_columns, row_hashes),
    }
    return [
        Finding(
            kind,
            evidence={"row_count": len(codes) - count_groups(codes)},
            options={"no_groups": "--group none"},
            group_codes=codes,
        )
        for kind, codes in codes_by_kind.items()
        if codes is not None
    ]


def _group_duplicates(columns: Sequence[Array], row_hashes: Array) -> Array | None:
    """Return group codes that join the equal rows that chance does not explain, or None."""
    _, first_rows, pattern_codes, repeats = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    row_count = len(pattern_codes)
    if len(first_rows) == row_count:
        return None
    expected_counts = _estimate_pattern_counts(columns, first_rows, repeats)
    is_rare = expected_counts < thresholds.RARE_ROW_EXPECTED_COUNT
    is_duplicated = is_rare & (repeats > 1)
    duplicate_count = int((repeats[is_duplicated] - 1).sum())

    # Among many rare patterns, a few still repeat by chance.
    max_expected_count = expected_counts[is_duplicated].max(initial=0)
    random_repeat_count = np.minimum(expected_counts, max_expected_count)[is_rare].sum() / 2
    margin = thresholds.DUPLICATE_STANDARD_DEVIATIONS * np.sqrt(random_repeat_count)
    noise_limit = random_repeat_count + margin
    is_narrow = len(columns) <= _MAX_NEIGHBOR_TEST_COLUMN_COUNT
    patterns = [values[first_rows] for values in columns] if is_narrow else []
    if duplicate_count <= noise_limit or _has_dense_neighborhoods(patterns, is_duplicated):
        is_duplicated[:], duplicate_count = False, 0

    # Oversampling duplicates the common patterns along with the rare ones.
    repeat_count = row_count - len(first_rows)
    has_unexplained_repeats = (
        duplicate_count < thresholds.MIN_EXPLAINED_REPEAT_FRACTION * repeat_count
        or np.median(repeats) > 1
    )
    if has_unexplained_repeats and _is_oversampled(patterns, repeats, expected_counts):
        return np.asarray(pattern_codes)
    if not duplicate_count:
        return None
    original_rows = np.where(
        is_duplicated[pattern_codes], first_rows[pattern_codes], np.arange(row_count)
    )
    return np.unique(original_rows, return_inverse=True)[1]


def _estimate_pattern_counts(columns: Sequence[Array], first_rows: Array, repeats: Array) -> Array:
    """Return how often each pattern would occur if the columns were independent.

    `first_rows`, `repeats` and the result have shape (n_patterns,).
    """
    row_count = len(columns[0])
    has_enough_patterns = thresholds.MAX_LEAVE_ONE_OUT_REPEATS * len(first_rows) >= row_count
    expected_counts = np.full(len(first_rows), float(row_count))
    for values in columns:
        _, level_codes, level_counts = np.unique(values, return_inverse=True, return_counts=True)
        value_counts: Array = level_counts[level_codes[first_rows]]
        if len(level_counts) > thresholds.MAX_DISCRETE_LEVEL_COUNT and has_enough_patterns:
            # Exclude the pattern's own rows, which would make a continuous value look common.
            value_counts = value_counts - repeats + thresholds.UNSEEN_VALUE_PSEUDOCOUNT
        expected_counts *= value_counts / row_count
        if expected_counts[repeats > 1].max() < _NEGLIGIBLE_PROBABILITY / row_count:
            break
    return expected_counts


def _has_dense_neighborhoods(patterns: list[Array], is_repeated: Array) -> bool:
    """Return True if most repeated patterns have a neighbour that differs in one discrete column.

    Correlated binary columns repeat more often than independent ones, but unlike duplicated rows
    they also produce such neighbours.
    """
    if not patterns:
        return False
    neighbor_counts, _ = _count_neighbors(patterns, thresholds.MAX_DISCRETE_LEVEL_COUNT)
    return bool((neighbor_counts[is_repeated] > 0).mean() > 0.5)


def _is_oversampled(patterns: list[Array], repeats: Array, expected_counts: Array) -> bool:
    """Return True if patterns repeat often, while their neighbouring combinations are unused."""
    if len(patterns) < 2 or repeats.mean() < thresholds.MIN_OVERSAMPLING_REPEATS:
        return False
    min_pair_count = thresholds.MIN_OVERSAMPLING_PAIR_RATIO * repeats @ expected_counts
    if repeats @ (repeats - 1) < min_pair_count:
        return False
    max_occupancy = thresholds.MAX_NEIGHBOR_OCCUPANCY
    if np.median(repeats) <= 1:
        # Chance also leaves most patterns unrepeated, so ruling it out takes stronger evidence.
        max_occupancy /= 2
    # The discrete columns are also tested alone, since a high-cardinality column has many unused
    # combinations, which would hide a high occupancy in the others.
    for max_level_count in thresholds.MAX_DISCRETE_LEVEL_COUNT, len(repeats):
        neighbor_counts, possible_count = _count_neighbors(patterns, max_level_count)
        if np.average(neighbor_counts, weights=repeats - 1) > max_occupancy * possible_count:
            return False
    return True


def _count_neighbors(patterns: list[Array], max_level_count: int) -> tuple[Array, float]:
    """Count the patterns that differ from each in one column of up to `max_level_count` levels.

    Return those counts, of shape (n_patterns,), and the effective number of possible neighbours,
    which is the sum over the columns of their perplexity minus 1.
    """
    pattern_hashes = hash_rows(patterns)
    neighbor_counts, possible_count = np.zeros(len(pattern_hashes)), 0.0
    for column_index, values in enumerate(patterns):
        frequencies = np.unique(values, return_counts=True)[1] / len(values)
        if len(frequencies) <= max_level_count:
            hashes_without_column = pattern_hashes - _hash_cells(values, column_index)
            _, inverse, counts = np.unique(
                hashes_without_column, return_inverse=True, return_counts=True
            )
            neighbor_counts += counts[inverse] - 1
            possible_count += float(np.expm1(-frequencies @ np.log(frequencies)))
    return neighbor_counts, possible_count


def _group_near_duplicates(numeric_columns: list[Array], row_hashes: Array) -> Array | None:
    """Return group codes if most rows have a few neighbours far nearer than all other rows."""
    # Sorting by hash shuffles the patterns, independently of the table's row order.
    _, first_rows, pattern_codes = np.unique(row_hashes, return_index=True, return_inverse=True)
    pattern_count, neighbor_count = len(first_rows), thresholds.NEIGHBOR_COUNT
    ranked_columns, squared_resolution = _rank_continuous_columns(numeric_columns, first_rows)
    if (
        len(ranked_columns) < thresholds.MIN_CONTINUOUS_COLUMN_COUNT
        or pattern_count <= 2 * neighbor_count
    ):
        return None
    points = np.array(ranked_columns)
    # Rounding makes rows coincide, so distances are clipped to one step between values.
    distances = np.sqrt(np.maximum(_compute_squared_neighbor_distances(points), squared_resolution))
    gap_ratios = distances[:, 1:] / distances[:, :-1]
    clustered = np.flatnonzero(gap_ratios.max(1) > thresholds.NEIGHBOR_GAP_RATIO)
    if 2 * len(clustered) <= len(gap_ratios):
        return None
    from scipy.spatial import KDTree

    gap_indices = gap_ratios[clustered].argmax(1)
    inner, outer = distances[clustered, gap_indices], distances[clustered, gap_indices + 1]
    radius = np.median(np.sqrt(inner * outer))
    tree = KDTree(points.T, balanced_tree=False)
    # Querying in the tree's order lets consecutive searches reuse the CPU cache.
    _, neighbors = tree.query(
        tree.data[tree.indices], neighbor_count // 2, eps=_KD_TREE_EPS, distance_upper_bound=radius
    )
    queries, ranks = np.nonzero(neighbors < pattern_count)
    codes = label_components(tree.indices[queries], neighbors[queries, ranks], pattern_count)
    # A few large clusters are structure in the data, and not repeated measurements of subjects.
    min_cluster_count = max(neighbor_count, pattern_count / (2 * neighbor_count))
    return codes[pattern_codes] if codes.max() >= min_cluster_count else None


def _rank_continuous_columns(columns: list[Array], rows: Array) -> tuple[list[Array], float]:
    """Return the continuous columns at `rows` as ranks in [-0.5, 0.5], with 0 where missing.

    Also return the squared length of one step between distinct values in all of them.
    """
    ranked_columns, squared_resolution = [], 0.0
    for values in subsample_evenly(columns, _SAMPLED_COLUMN_COUNT):
        levels, counts = np.unique(values[rows[:_RANK_SAMPLE_ROW_COUNT]], return_counts=True)
        tie_probability = (counts @ counts) / counts.sum() ** 2
        if tie_probability < 1 / thresholds.MAX_DISCRETE_LEVEL_COUNT:
            is_known = np.isfinite(levels)
            level_ranks = (counts.cumsum() - counts / 2) / counts.sum() - 0.5
            ranks = np.interp(values, levels[is_known], level_ranks[is_known])
            ranked_columns.append(np.nan_to_num(ranks.astype(np.float32))[rows])
            squared_resolution += tie_probability**2
    return ranked_columns, squared_resolution


def _compute_squared_neighbor_distances(points: Array) -> Array:
    """Return the sorted squared distances from each of the first points to its nearest neighbours.

    `points` has shape (n_columns, n_points), and the result (n_queries, NEIGHBOR_COUNT).
    """
    neighbor_count = thresholds.NEIGHBOR_COUNT
    squared_norms = np.einsum("ij,ij->j", points, points)
    batches = []
    for queries in np.array_split(points.T[:_QUERY_ROW_COUNT], _QUERY_BATCH_COUNT):
        distances = -2 * queries @ points
        distances += squared_norms
        distances.partition(neighbor_count)
        batches.append(distances[:, : neighbor_count + 1] + (queries**2).sum(1, keepdims=True))
    return np.sort(np.concatenate(batches))[:, 1:]


def label_components(sources: Array, destinations: Array, node_count: int) -> Array:
    """Return the connected component of each node in the undirected graph with these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.ones(len(sources), bool), (sources, destinations)
    graph = coo_array(edges, (node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def count_groups(group_codes: Array) -> int:
    return int(group_codes.max()) + 1


def hash_rows(columns: Sequence[Array]) -> Array:
    """Return the sum of each row's cell hashes, so that one column can be subtracted again."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column_index, values in enumerate(columns):
        hashes += _hash_cells(values, column_index)
    return hashes


def _hash_cells(values: Array, column_index: int) -> Array:
    # Adding 0 converts to float64, and gives -0.0 the bits of 0.0.
    hashes: Array = np.where(np.isnan(values), np.inf, values + np.float64(0)).view(np.uint64)
    for _ in range(3):
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += np.uint64(column_index + 1)
    return hashes
