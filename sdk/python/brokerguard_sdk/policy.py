"""A policy, and the settings that it takes."""

from collections.abc import Mapping
from copy import deepcopy
from datetime import timedelta
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

from .manifest import Manifest
from .units import Size, read_duration, read_size, write_duration, write_size

_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


class Invalid(Exception):
    """A setting that is refused. The operator is shown the file and line of its key."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"{key}: {message}")
        self.key = key
        self.message = message


def require(holds: bool, key: str, message: str) -> None:
    """Refuses a setting unless the condition holds. Use it in `Policy.check`."""
    if not holds:
        raise Invalid(key, message)


class Policy:
    """Its annotated fields are its settings, and each needs a default.

    A field is a bool, int, float, str, `Size`, `timedelta` or `Literal`, or a `list`, a
    `dict[str, ...]` or an optional of those. An unknown key is refused.
    """

    _fields: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls).items()
        cls._fields = {key: kind for key, kind in hints if get_origin(kind) is not ClassVar}
        for key in cls._fields:
            if not hasattr(cls, key):
                raise TypeError(f"the setting {key} of {cls.__name__} needs a default")

    def __init__(self, **settings: object) -> None:
        for key in settings.keys() - self._fields.keys():
            # The host recognises this wording, and suggests a similar key.
            known = ", ".join(f"`{each}`" for each in self._fields)
            raise Invalid(key, f"unknown field `{key}`, expected {known}")
        for key in self._fields:
            setattr(self, key, settings[key] if key in settings else deepcopy(getattr(self, key)))

    @classmethod
    def with_settings(cls, written: Mapping[str, object]) -> Self:
        """Creates the policy from settings as the operator writes them. Raises `Invalid`."""
        policy = cls(**written)
        for key, value in written.items():
            setattr(policy, key, _read(cls._fields[key], value, key))
        policy.check()
        return policy

    def describe(self, policy: Manifest) -> None:
        """Declares the rules, and all that they read, emit and wish for."""
        raise NotImplementedError("a policy needs a describe method")

    def check(self) -> None:
        """Refuses settings that have the right types but make no sense. See `require`."""


def manifest_of(policy: Policy) -> Manifest:
    manifest = Manifest()
    policy.describe(manifest)
    return manifest


def settings_of(policy: Policy) -> dict[str, object]:
    """Returns the settings as the operator would write them."""
    return {key: _write(getattr(policy, key)) for key in policy._fields}


def _read(kind: Any, written: object, key: str) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _read(next(each for each in arguments if each is not NoneType), written, key)
    if origin is Literal:
        require(written in arguments, key, f"use one of {', '.join(map(str, arguments))}")
        return written
    if origin is list:
        if not isinstance(written, list):
            raise Invalid(key, "expected a list")
        return [_read(arguments[0], each, f"{key}[{place}]") for place, each in enumerate(written)]
    if origin is dict:
        if not isinstance(written, dict):
            raise Invalid(key, "expected a table")
        return {name: _read(arguments[1], each, f"{key}.{name}") for name, each in written.items()}
    if kind in (Size, timedelta):
        try:
            return read_size(written) if kind is Size else read_duration(written)
        except (ValueError, OverflowError) as error:
            raise Invalid(key, str(error)) from None
    if kind not in _SCALARS:
        raise TypeError(f"the setting {key} has a type that a config cannot hold")
    fits = type(written) is kind or (kind is float and type(written) is int)
    require(fits, key, f"expected {_SCALARS[kind]}")
    return kind(written)


def _write(value: object) -> object:
    match value:
        case Size():
            return write_size(value)
        case timedelta():
            return write_duration(value)
        case list():
            return [_write(each) for each in value]
        case dict():
            return {name: _write(each) for name, each in value.items()}
        case _:
            return value
