"""Propose the formats that one date may have, and parse texts by a format.

A format is that of `strptime`, where `%q` is also a quarter, or else `ISO8601`.
"""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from ..utils.arrays import Array
from ..utils.errors import InputError

ISO_FORMAT = "ISO8601"

_TIME = re.compile(
    r"(?i)(?<![\d:+])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<half_day> ?[ap]m)?(?P<zone> ?((utc|gmt)?[+-]\d\d(:?\d\d)?|z|utc|gmt)\b)?"
)
_ORDINAL_SUFFIX = re.compile(r"(?i)(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b")
_MONTH_NAME = re.compile(
    r"(?i)jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)
_WEEKDAY_NAME = re.compile(r"(?i)(mon|tue|wed|thu|fri|sat|sun)([a-z]*day)?")
_PERIOD_LETTERS = {"Q": "%q", "W": "%V", "M": "%m"}
# The formats of a run of digits, by its length. One of odd length has lost a leading zero.
_DIGIT_FORMATS = {
    2: ["%d", "%m", "%y"],
    4: ["%Y"],
    6: ["%Y%m", "%m%Y", "%y%m%d", "%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H"],
    12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
}
# The field orders in use: year, month, day, quarter and week. Without fields, it is a time of day.
_FIELD_ORDERS = {"ymd", "dmy", "mdy", "ym", "my", "md", "dm", "yq", "qy", "yw", "wy", ""}
_FIELDS = {"Y": "y", "y": "y", "m": "m", "b": "m", "B": "m", "d": "d", "q": "q", "V": "w"}
# Longer texts are no dates, and would give many proposals.
_MAX_TOKEN_COUNT = 11


def propose_formats(text: str) -> list[str]:
    """Return the formats that match the shape of `text`. Its values are not checked."""
    text = _ORDINAL_SUFFIX.sub("", text)
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+ ?(Z|[+-][\d:]+)?)?", text):
        return [ISO_FORMAT]
    time = _TIME.search(text)
    before, after = (text[: time.start()], text[time.end() :]) if time else (text, "")
    choices = _propose_directives(before) + _propose_time(time) + _propose_directives(after)
    if len(choices) > _MAX_TOKEN_COUNT or not (time or re.search(r"\d", text)):
        return []
    formats = map("".join, product(*choices))
    return [format for format in formats if _get_field_order(format) in _FIELD_ORDERS]


def _propose_directives(text: str) -> list[list[str]]:
    """Return the alternatives for each run of digits, of letters, or of other characters."""
    choices, previous = [], ""
    for token in re.findall(r"[0-9]+|[A-Za-z]+|[^0-9A-Za-z]+", text):
        if token.isdigit() and previous.upper() in _PERIOD_LETTERS and len(token) <= 2:
            choices.append([_PERIOD_LETTERS[previous.upper()]])
        elif token.isdigit():
            choices.append(
                [] if len(token) == 3 else _DIGIT_FORMATS.get(-(-len(token) // 2) * 2, [])
            )
        elif _MONTH_NAME.fullmatch(token):
            choices.append(["%b", "%B"])
        elif _WEEKDAY_NAME.fullmatch(token):
            choices.append(["%a", "%A"])
        elif token.upper() in (*_PERIOD_LETTERS, "T") or re.fullmatch(r"[-/.,_: ]+", token):
            choices.append([token])
        else:
            choices.append([])
        previous = token
    return choices


def _propose_time(match: re.Match[str] | None) -> list[list[str]]:
    if not match:
        return []
    format = "%I:%M" if match["half_day"] else "%H:%M"
    format += ":%S" * bool(match["seconds"]) + ".%f" * bool(match["fraction"])
    format += re.sub(r"\S+", "%p", match["half_day"] or "")
    zone = re.sub(r"(?i)[+-].*|z", "%z", match["zone"] or "")
    format += re.sub(r"(?i)(utc|gmt)$", "%Z", zone)
    return [[format]]


def _get_field_order(format: str) -> str:
    return "".join(_FIELDS.get(letter, "") for letter in re.findall("%(.)", format))


def is_distinctive(format: str) -> bool:
    """Return False for two bare numbers, as in the range 10-14 or the score 3/12."""
    return len(_get_field_order(format)) != 2 or bool(re.search("%[YbBq]", format))


def parse_dates(texts: Sequence[str], format: str, last_year: int | None = None) -> Array:
    """Return seconds since 1970 in UTC, or NaN for a text that does not have `format`.

    A two-digit year is placed in the hundred years that end with `last_year`.
    """
    import pandas as pd

    pandas_format = format
    if format != ISO_FORMAT:
        texts, pandas_format = _to_strptime(texts, format)
    try:
        dates = pd.to_datetime(
            pd.Series(texts, dtype=object), format=pandas_format, errors="coerce", utc=True
        )
    except (ValueError, re.PatternError) as error:
        raise InputError(f"The date format {format!r} is not valid: {error}.") from None
    if "%y" in format and last_year:
        century_shifts = (last_year - dates.dt.year) // 100
        for shift in century_shifts.dropna().unique():
            dates[century_shifts == shift] += pd.DateOffset(years=100 * int(shift))
    microseconds = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.astype(np.int64) / 1e6)


def _to_strptime(texts: Sequence[str], format: str) -> tuple[Sequence[str], str]:
    """Rewrite what `strptime` lacks: quarters, weeks and ordinals, and dates without a year."""
    if re.search("%[bB]", format):
        texts = [_ORDINAL_SUFFIX.sub("", text) for text in texts]
    if re.fullmatch("(%[YymdHMS])+", format):
        # `strptime` would also accept one-digit fields here, and so split 1112020 arbitrarily.
        width = len(format) + 2 * ("%Y" in format)
        texts = [text.zfill(width) if len(text) >= width - 1 else "" for text in texts]
    if "%q" in format:
        quarter = re.compile(r"(?i)(?<=Q)\d\d?")
        texts = [quarter.sub(lambda match: str(3 * int(match[0]) - 2), text) for text in texts]
        format = format.replace("%q", "%m")
    if "%V" in format and not re.search("%[uaA]", format):
        if "%y" in format:  # an ISO week needs a four-digit year
            return [""] * len(texts), "%Y"
        return [f"{text} 1" for text in texts], format.replace("%Y", "%G") + " %u"
    if not re.search("%[YyGc]", format):
        return [f"{text} 2000" for text in texts], f"{format} %Y"  # a leap year
    return texts, format


def to_years(seconds: Array) -> Array:
    """Return the calendar year of each time that is not NaN."""
    times = seconds[~np.isnan(seconds)].astype("datetime64[s]")
    return np.asarray(times.astype("datetime64[Y]").astype(int) + 1970)


def format_date(seconds: float, format: str) -> str:
    """Return ISO 8601 text, without the year or the day if `format` has none."""
    day, time = str(np.datetime64(int(seconds), "s")).split("T")
    if format.startswith(("%H", "%I")) and not _get_field_order(format):
        return time
    if _get_field_order(format) in ("md", "dm"):
        day = day.removeprefix("2000-")
    return f"{day} {time}".removesuffix(" 00:00:00")
