"""Write CSV that is safe from formula injection when a spreadsheet program opens it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# The characters that can start a formula, and the escape character itself.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if `text` could be a formula. Text of only + and - signs cannot."""
    needs_escape = text.lstrip(" ").startswith(_ESCAPED_PREFIXES) and text.strip("+- ")
    return f"'{text}" if needs_escape else text


def to_csv(frame: pd.DataFrame) -> str:
    """Format `frame` without its index, and escape its column names and text cells."""
    escaped = frame.rename(columns=escape_formula)
    for name, column in escaped.select_dtypes(exclude=["number", "bool"]).items():
        replacements = {text: escape_formula(text) for text in column.dropna().unique()}
        escaped[name] = column.map(replacements)
    return escaped.to_csv(index=False, lineterminator="\n")
