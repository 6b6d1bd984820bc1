"""Parsing of a target column as class labels.

The message of each `InputError` here continues a sentence whose subject is the column.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..io.numerals import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    normalize_text,
    parse_by_separator,
    to_number,
)
from ..io.table import Table
from ..utils import limits
from ..utils.errors import InputError, format_list
from . import thresholds
from .cells import EXACT_INTEGER_LIMIT, factorize_cells
from .columns import find_common_spellings
from .findings import Finding
from .target_column import ClassTarget

_ALWAYS_MISSING = {"", "?"}

# A normalized label. Cells with the same key belong to one class.
type LabelKey = float | str


def parse_class_labels(
    table: Table, index: int, keep: bool = False, allow_continuous: bool = False
) -> tuple[ClassTarget, list[Finding]]:
    """Parse a column as classes, treating classes of a single row as missing.

    `keep` takes words verbatim. `allow_continuous` accepts any numbers as labels.
    """
    is_declared = table.has_declared_categories(index)
    texts, codes = factorize_cells(table.columns[index], trim=not is_declared)
    if len(texts) > thresholds.MAX_SPELLINGS_PER_LEVEL * limits.MAX_CLASSES:
        raise InputError(f"has {len(texts):,} different values, so it is continuous or an id")
    is_numeric = all(
        parse_by_separator(text) or text.lower() in NUMERIC_MISSING_TOKENS for text in texts
    )
    is_typed_text = is_declared or index in table.declared_text_indices
    is_verbatim = is_declared or (keep and (is_typed_text or not is_numeric))

    keys = [_make_key(text, is_verbatim) for text in texts]
    spellings: dict[LabelKey, Counter[str]] = defaultdict(Counter)
    for key, text, count in zip(keys, texts, np.bincount(codes).tolist(), strict=True):
        is_word = isinstance(key, str) and not is_declared
        spellings[key][_normalize_invisible(text) if is_word else text] += count
    sizes = {key: counts.total() for key, counts in spellings.items()}
    names = {key: _choose_class_name(key, counts) for key, counts in spellings.items()}

    missing: set[LabelKey]
    ambiguous: list[LabelKey] = []
    if is_verbatim:
        missing = {key for key in sizes if key == "" or (key == "?" and not is_declared)}
    else:
        missing, ambiguous = _find_missing_labels(sizes, is_numeric)
    known = sorted(sizes.keys() - missing, key=lambda key: _get_sort_key(key, is_numeric))
    singletons = [key for key in known if sizes[key] == 1]
    may_be_measurement = is_numeric and not (keep or is_typed_text or _has_equal_numbers(keys))
    if may_be_measurement and not allow_continuous:
        _require_discrete({key: sizes[key] for key in known}, singletons)
    singleton_names = [repr(names[key][:40]) for key in singletons]
    known_count = sum(sizes[key] for key in known)
    if len(singletons) > max(1, thresholds.MAX_SINGLETON_FRACTION * known_count):
        raise InputError(
            f"has {len(singletons)} classes of one row, too small to split: "
            f"{format_list(singleton_names)} "
            "(correct the labels, merge the classes or delete the rows)"
        )
    class_keys = [key for key in known if key not in singletons]
    class_counts = {names[key]: sizes[key] for key in class_keys}
    word_spellings = [spellings[key] for key in class_keys if isinstance(key, str)]
    options = {"keep": table.format_option("--keep", index)}
    if len(class_keys) == 1 and any(len(counts) > 1 for counts in word_spellings):
        raise InputError(f"has only one class, unless {options['keep']} separates its spellings")
    _require_valid_class_count(class_counts)

    findings = []
    if singletons:
        findings.append(Finding("singleton classes", [index], {"labels": singleton_names}))
    if missing:
        labels = sorted(repr(names[key]) for key in missing if key)
        evidence = {"labels": labels, "row_count": sum(sizes[key] for key in missing)}
        findings.append(Finding("missing labels" if labels else "empty labels", [index], evidence))
    for key in ambiguous:
        evidence = {"label": names[key], "row_count": sizes[key]}
        findings.append(Finding("ambiguous label", [index], evidence, options))
    findings += _detect_variant_spellings(index, word_spellings, options)

    code_by_key = {key: code for code, key in enumerate(class_keys)}
    y = np.array([code_by_key.get(key, -1) for key in keys], np.int16)[codes]
    return ClassTarget(y, class_counts), findings


def _detect_variant_spellings(
    index: int, class_spellings: Sequence[Counter[str]], options: Mapping[str, str]
) -> list[Finding]:
    """Find the merged spellings, and the first class with several common ones."""
    findings = []
    if cell_counts := [
        f"{text[:40]!r} ({count:,})"
        for counts in class_spellings
        for text, count in counts.most_common()[1:]
    ]:
        findings.append(Finding("merged class spellings", [index], {"cell_counts": cell_counts}))
    for counts in class_spellings:
        max_variant_count = max(1, counts.total() / thresholds.MIN_CELLS_PER_VARIANT)
        if len(common := find_common_spellings(counts, max_variant_count)) > 1:
            evidence = {"spellings": [repr(text) for text in common]}
            findings.append(Finding("common spellings", [index], evidence, options))
            break
    return findings


def _normalize_invisible(text: str) -> str:
    """Normalize whitespace and the Unicode form, which are invisible and never separate classes."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _make_key(text: str, is_verbatim: bool) -> LabelKey:
    """Give 1 and 1.0 the same key, but keep the digits of labels such as 01 and 1.10."""
    if is_verbatim:
        return text
    number = to_number(text)
    if number is None:
        return normalize_text(text)
    is_exact_integer = number.is_integer() and abs(number) < EXACT_INTEGER_LIMIT
    return number if is_exact_integer and not re.match(r"[-+]?0\d", text) else text


def _has_equal_numbers(keys: Sequence[LabelKey]) -> bool:
    """Return True if two keys have one value, as 1.1 and 1.10 do. Such digits are codes."""
    numbers = [number for key in set(keys) if (number := to_number(str(key))) is not None]
    return len(set(numbers)) < len(numbers)


def _get_sort_key(key: LabelKey, is_numeric: bool) -> tuple[float, str, str]:
    """Sort numbers by value, and then words, whether or not the source declares the classes."""
    number = to_number(str(key))
    sorts_by_value = number is not None and (is_numeric or number.is_integer())
    return (number or 0.0) if sorts_by_value else math.inf, normalize_text(str(key)), str(key)


def _find_missing_labels(
    sizes: Mapping[LabelKey, int], is_numeric: bool
) -> tuple[set[LabelKey], list[LabelKey]]:
    """Return the keys that mean "no label", and those that may mean either that or a class."""
    missing_texts = NUMERIC_MISSING_TOKENS if is_numeric else MISSING_TOKENS
    markers: list[LabelKey] = [key for key in sizes if key in missing_texts]
    min_class_size = min(
        (size for key, size in sizes.items() if key not in markers and size > 1), default=0
    )
    # Among words, "NA" may be North America, if it is about as common as a class.
    min_size = max(2, thresholds.MIN_AMBIGUOUS_LABEL_FRACTION * min_class_size)
    ambiguous = [
        key
        for key in markers
        if not is_numeric and key not in _ALWAYS_MISSING and sizes[key] >= min_size
    ]
    return set(markers) - set(ambiguous), ambiguous


def _choose_class_name(key: LabelKey, spellings: Counter[str]) -> str:
    most_frequent = find_common_spellings(spellings)[0]
    if isinstance(key, float) and key.is_integer() and not most_frequent.lstrip("+-").isdecimal():
        return str(int(key))
    return most_frequent


def _require_discrete(sizes: Mapping[LabelKey, int], singletons: Sequence[LabelKey]) -> None:
    """Reject numeric labels that look like a measurement. `sizes` holds their row counts."""
    numbers = {key: to_number(str(key)) or 0.0 for key in sizes}
    # One non-integer, such as a final row of means, does not make a column continuous.
    if len(singletons) == 1 and numbers[singletons[0]] % 1:
        del numbers[singletons[0]]
    size_by_value = {number: sizes[key] for key, number in numbers.items()}
    values, counts = sorted(size_by_value), size_by_value.values()
    if any(map(math.isinf, values)):
        raise InputError("holds an infinite value")
    if len(values) <= 2:
        return
    are_integers = all(value.is_integer() for value in values)
    # Many integers are classes only if they are consecutive and balanced, like codes of letters.
    are_consecutive = values[0] in (0, 1) and values[-1] - values[0] < len(values)
    are_balanced = min(counts) >= max(
        thresholds.MIN_CONSECUTIVE_CLASS_SIZE,
        max(counts) / thresholds.MAX_CONSECUTIVE_CLASS_IMBALANCE,
    )
    are_few = len(values) <= thresholds.MAX_INTEGER_CLASS_COUNT
    if not (are_integers and (are_few or (are_consecutive and are_balanced))):
        raise InputError(
            f"is continuous: it has {len(values)} different values "
            f"from {values[0]:g} to {values[-1]:g}"
        )


def _require_valid_class_count(class_counts: Mapping[str, int]) -> None:
    if not class_counts:
        raise InputError("has no class with two rows")
    if len(class_counts) == 1:
        raise InputError(f"has only one class with two rows or more, {next(iter(class_counts))!r}")
    if len(class_counts) > limits.MAX_CLASSES:
        raise InputError(f"has {len(class_counts)} classes, and the limit is {limits.MAX_CLASSES}")
