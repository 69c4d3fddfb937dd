"""Settings that are written with a unit: a `Size`, or a `timedelta`."""

import re
from datetime import timedelta
from typing import Self

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgtp])(i?))?b?", re.IGNORECASE | re.ASCII)
_PART = re.compile(r" *(\d{1,9}) *([a-z]+) *", re.ASCII)
_MILLIS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_LONG_NAMES = {
    "day": "d",
    "hour": "h",
    "hr": "h",
    "minute": "m",
    "min": "m",
    "second": "s",
    "sec": "s",
}


class Size(int):
    """Bytes, or bytes a second, written as "64KiB", "16 MB" or a number."""

    @classmethod
    def kib(cls, count: int) -> Self:
        return cls(count << 10)

    @classmethod
    def mib(cls, count: int) -> Self:
        return cls(count << 20)

    @classmethod
    def gib(cls, count: int) -> Self:
        return cls(count << 30)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def minutes(count: float) -> timedelta:
    return timedelta(minutes=count)


def hours(count: float) -> timedelta:
    return timedelta(hours=count)


def millis(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)


def read_size(written: object) -> Size:
    if type(written) is int and written >= 0:
        return Size(written)
    if not isinstance(written, str) or not (found := _SIZE.fullmatch(written.strip())):
        raise ValueError('not a size; write one such as "64KiB" or "16MB"')
    number, prefix, binary = found.groups()
    power = " kmgtp".index(prefix.lower()) if prefix else 0
    return Size(float(number) * (1024 if binary else 1000) ** power)


def write_size(size: int) -> int | str:
    """Writes the size in the largest unit that keeps it exact."""
    for power, unit in (4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB"):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{unit}"
    return int(size)


def read_duration(written: object) -> timedelta:
    text = written if isinstance(written, str) else ""
    parts = [
        (int(count), _MILLIS.get(_LONG_NAMES.get(unit.removesuffix("s"), unit), 0))
        for count, unit in _PART.findall(text)
    ]
    if not parts or _PART.sub("", text) or not all(unit for _, unit in parts):
        raise ValueError('not a duration; write one such as "30s", "5m" or "1h"')
    return timedelta(milliseconds=sum(count * unit for count, unit in parts))


def write_duration(duration: timedelta) -> str:
    left, parts = millis(duration), []
    for name, unit in _MILLIS.items():
        count, left = divmod(left, unit)
        if count:
            parts.append(f"{count}{name}")
    return " ".join(parts) or "0s"
