"""Infinities and NaN, which JSON cannot write as numbers, as words."""

import math
from typing import Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

_NUMBERS = {"Infinity": math.inf, "-Infinity": -math.inf, "NaN": math.nan}
_WORDS = {str(number): word for word, number in _NUMBERS.items()}


def as_words(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_words(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_words, value))
    return _WORDS.get(str(value), value) if isinstance(value, float) else value


def as_numbers(value: Any) -> Any:
    """Every NaN becomes one object, so that two models that hold it are equal."""
    if isinstance(value, dict):
        return {key: as_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_numbers, value))
    return _NUMBERS.get(as_words(value), value)


def is_in(value: Any) -> bool:
    return bool(as_words(value) != value)


def written(kind: Any) -> PlainSerializer:
    return PlainSerializer(as_words, return_type=kind, when_used="json")


# As words they pass the check that every number is finite.
Allowed, Read = BeforeValidator(as_words), AfterValidator(as_numbers)
