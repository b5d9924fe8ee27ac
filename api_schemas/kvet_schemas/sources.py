"""Submitted files, and the entries that name a function in them."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from kvet_schemas import limits

NO_REFERENCE = "none"


def clean_path(typed: str) -> str:
    path = PurePosixPath(typed.strip().replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{typed!r} must be a path inside the submitted folder")
    if not typed.isprintable() or any(len(part.encode()) > 255 for part in path.parts):
        raise ValueError(f"{typed!r} cannot be the name of a file")
    # It must read the same again, though dropping a `./` may bare a space.
    return typed if str(path) == typed else clean_path(str(path))


def clean_entry(typed: str) -> str:
    where, _, name = typed.strip().replace("::", ":").rpartition(":")
    where, name = where.strip(), name.strip()
    is_file = where.endswith(".py")
    if where.lower().endswith(".py") and not is_file:
        raise ValueError(f"Python imports no {where!r}: rename it to end in .py, in lower case")
    dotted = name if is_file else f"{where}.{name}"
    if not all(part.isidentifier() for part in dotted.split(".")):
        raise ValueError(f"{typed!r} is not an entry; write FILE.py:NAME or package.module:NAME")
    return f"{clean_path(where) if is_file else where}:{name}"


def _clean_reference(typed: str) -> str:
    return NO_REFERENCE if typed.strip().lower() == NO_REFERENCE else clean_entry(typed)


def _clean_files(files: dict[str, str]) -> dict[str, str]:
    if len(files) > limits.FILES:
        raise ValueError(f"{len(files)} files are past the limit of {limits.FILES}")
    if sum(len(text.encode()) for text in files.values()) > limits.SOURCE_BYTES:
        raise ValueError(f"the files are past the limit of {limits.SOURCE_BYTES:,} bytes in all")
    clean: dict[str, str] = {}
    for typed, text in files.items():
        path = clean_path(typed)
        if path in clean:
            raise ValueError(f"{path!r} is given twice")
        if "\0" in text:
            raise ValueError(f"{path!r} holds a NUL byte; was it saved as UTF-16?")
        clean[path] = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    for path in clean:
        if folders := {str(parent) for parent in PurePosixPath(path).parents} & clean.keys():
            raise ValueError(f"{min(folders)!r} is both a file and a folder")
    return clean


def entry_file(entry: str) -> str | None:
    """The submitted file that an entry names; None where it names an installed module."""
    where = entry.rpartition(":")[0]
    return where if where.endswith(".py") else None


Entry = Annotated[str, Field(max_length=500), AfterValidator(clean_entry)]
Reference = Annotated[str, Field(max_length=500), AfterValidator(_clean_reference)]
Files = Annotated[dict[Annotated[str, Field(max_length=400)], str], AfterValidator(_clean_files)]
