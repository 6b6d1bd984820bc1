"""Recognise data frames without importing their libraries."""

from typing import Any


def is_frame(item: Any) -> bool:
    """Return True for a 2-D Arrow stream, such as a pandas, polars or pyarrow data frame."""
    return hasattr(item, "__arrow_c_stream__") and len(getattr(item, "shape", ())) == 2
