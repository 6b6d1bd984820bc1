"""The result of a check on a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..utils.arrays import Array


@dataclass(frozen=True)
class Finding:
    """A pattern that a detector found. `policy.RULES` decides the response to it."""

    kind: str  # a key of `policy.RULES`
    columns: Sequence[int] = ()  # indices into the table
    evidence: Mapping[str, object] = field(default_factory=dict)
    # The command-line options that resolve it, by name, as in {"drop": "--drop age"}.
    options: Mapping[str, str] = field(default_factory=dict)
    # For a finding about dependent rows: shape (n_rows,), with equal codes for dependent rows.
    group_codes: Array | None = None
