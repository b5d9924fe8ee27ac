"""The base of every model, and the wording of mistakes in names."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator


def unknown(what: str, typed: object, known: Iterable[str]) -> ValueError:
    """An error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    message = f"unknown {what} {str(typed)[:80]!r}"
    start = str(typed)[:80].lower()
    nearest = [name for name in names if len(start) > 2 and name.startswith(start)]
    nearest = nearest or difflib.get_close_matches(start, names, n=1, cutoff=0.5)
    if nearest:
        message += f"; did you mean {nearest[0]!r}?"
    elif names:
        message += "."
    return ValueError(f"{message} Valid: {', '.join(names)}" if names else message)


def explain(errors: Sequence[Mapping[str, Any]]) -> list[str]:
    """Pydantic's errors as lines of `field: cause`."""
    lines = []
    for error in errors:
        where = ".".join(str(part) for part in error["loc"] if part != "body")
        cause = error["msg"].removeprefix("Value error, ")
        lines.append(f"{where}: {cause}" if where else cause)
    return lines


def added(default: Any, **field: Any) -> Any:
    """A field of an `Input` that older readers refuse, and so is written only when it is used."""
    return Field(default, exclude_if=lambda value: value == default, **field)


class Model(BaseModel):
    """What the lab sends. Unknown fields are dropped, so an older client can read a newer lab."""

    model_config = ConfigDict(allow_inf_nan=False)


class Input(Model):
    """What people write. A misspelt field must not be ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise unknown("field", key, cls.model_fields)
        return data
