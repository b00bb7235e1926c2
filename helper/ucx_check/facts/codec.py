"""Decodes the facts and messages that cross between processes as JSON."""

import dataclasses
import functools
import typing
from typing import Any, Type, TypeVar, Union

T = TypeVar("T")
_fields = functools.lru_cache(maxsize=None)(typing.get_type_hints)


def decode(kind: Type[T], value: object) -> T:
    """Reverses `asdict`. It skips unknown keys, which a later release may have stored."""
    return typing.cast(T, _decode(kind, value))


def _decode(kind: Any, value: Any) -> object:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is Union:
        return None if value is None else _decode(inner[0], value)
    if origin is list:
        return [_decode(inner[0], item) for item in value]
    if origin is dict:
        return {key: _decode(inner[1], item) for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        fields = _fields(kind)
        return kind(**{key: _decode(fields[key], value[key]) for key in fields if key in value})
    if hasattr(kind, "_make"):
        return kind._make(map(_decode, _fields(kind).values(), value))
    return value
