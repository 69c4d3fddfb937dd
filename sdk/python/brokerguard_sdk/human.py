"""Formats numbers so that they are easy to read in an alert."""

from datetime import timedelta

from .units import write_duration

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def number(value: float) -> str:
    """Formats a number with thousands separators, and with one decimal if it is under ten."""
    return f"{value:z.1f}".removesuffix(".0") if abs(value) < 10 else f"{value:,.0f}"


def size(value: float) -> str:
    """Formats a size in binary units."""
    unit = 0
    while abs(value) >= 1023.5 and unit + 1 < len(_UNITS):
        value /= 1024
        unit += 1
    return f"{number(value)} {_UNITS[unit]}"


def rate(bytes_a_second: float) -> str:
    return f"{size(bytes_a_second)}/s"


def percent(fraction: float) -> str:
    return f"{number(fraction * 100)}%"


def duration(value: timedelta) -> str:
    """Formats a duration in its two largest units."""
    total = value.total_seconds()
    least = 3_600 if total >= 86_400 else 60 if total >= 3_600 else 1
    return write_duration(value if total < 1 else timedelta(seconds=total - total % least))
