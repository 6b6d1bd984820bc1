"""Parse and normalize the text of a cell: numbers, units, category labels and missing values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from ..utils.sampling import subsample_evenly

# The lowercase tokens that mean a missing value in any column.
MISSING_TOKENS = {"", "?", "na", "n/a", "nan", "null", "<null>", "<na>", "#n/a"}
# The same for a numeric column. In a text column, the additional tokens can be categories.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {
    "none",
    "-",
    "--",
    ".",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
    "#name?",
}

# The number of texts from which a unit is inferred.
_UNIT_SAMPLE_SIZE = 2000
_CURRENCY_OR_PERCENT_SIGN = re.compile(r"^[$€£] ?| ?[%$€£]$")
# Group 1 is the unit, which must not be an exponent such as e-3.
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?((?![eE][-+\d])(°|[^\W\d])\S*)")
# One pattern per decimal separator. Spaces and apostrophes can separate thousands in both.
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+]?(((\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"(e[-+]?\d+)?|inf|infinity)",
        re.ASCII,
    )
    for decimal, thousands in ((".", ","), (",", "."))
}


def normalize_text(text: str) -> str:
    """Remove differences of case, whitespace, Unicode form and a trailing full stop."""
    normalized = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return normalized.removesuffix(".") or normalized


def parse_by_separator(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal separator with which it is a valid number.

    "1,234" gives {".": 1234.0, ",": 1.234}, "1,5" gives {",": 1.5}, and "abc" gives {}.
    """
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-").replace("∞", "inf")
    if text.startswith("(") and text.endswith(")"):  # In accounting notation, (12) is -12.
        magnitudes = parse_by_separator(text.strip("()"))
        return {separator: -value for separator, value in magnitudes.items()}
    # A trailing minus sign needs a separator, as in 2.5-, because 65- is an age band or a grade.
    if re.fullmatch(r"\d+[.,][\d.,]+-", text):
        text = f"-{text[:-1]}"
    divisor = 100 if text.endswith("%") else 1
    text = _CURRENCY_OR_PERCENT_SIGN.sub("", text)
    return {
        separator: float(re.sub(rf"[^-+\w{separator}]", "", text).replace(",", ".")) / divisor
        for separator, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def find_shared_unit(texts: list[str], min_fraction: float) -> str:
    """Return the unit of most of `texts`, such as `yrs` in `71 yrs`, or "".

    At least `min_fraction` of those that are not missing must be numbers, with that unit or none.
    """
    present_texts = [text for text in texts if text.lower() not in NUMERIC_MISSING_TOKENS]
    present_texts = subsample_evenly(present_texts, _UNIT_SAMPLE_SIZE)
    matches = filter(None, map(_NUMBER_WITH_UNIT.fullmatch, present_texts))
    for unit, count in Counter(match[1] for match in matches).most_common(1):
        number_count = sum(bool(parse_by_separator(t.removesuffix(unit))) for t in present_texts)
        if 2 * count > len(present_texts) and number_count >= min_fraction * len(present_texts):
            return str(unit)
    return ""


def to_number(text: str) -> float | None:
    """Return the value of `text`, or None. If it is ambiguous, "." is the decimal separator."""
    return next(iter(parse_by_separator(text).values()), None)


def infer_decimal_separator(texts: Iterable[str]) -> str | None:
    """Return the most frequent separator of the unambiguous numbers, or None if there are none."""
    counts = Counter(
        next(iter(values)) for values in map(parse_by_separator, texts) if len(values) == 1
    )
    return max(counts, key=counts.__getitem__, default=None)


def format_duration(duration: timedelta) -> str:
    """Format as a spreadsheet does, with no field for days: 30:00:00."""
    hours, remainder = divmod(abs(duration), timedelta(hours=1))
    minutes, seconds = divmod(remainder.total_seconds(), 60)
    sign = "-" if duration < timedelta(0) else ""
    return f"{sign}{hours}:{minutes:02.0f}:{seconds:09.6f}".rstrip("0").rstrip(".")
