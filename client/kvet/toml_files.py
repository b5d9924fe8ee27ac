"""Edits of a TOML file that a person also edits."""

import codecs
from pathlib import Path
from typing import Any

import tomlkit

from kvet_schemas.trees import SourceError


def save(path: Path, text: str) -> None:
    """In the encoding and with the line ends that the file has."""
    saved = path.read_bytes() if path.exists() else b""
    wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8-sig" if saved.startswith(codecs.BOM_UTF8) else "utf-8"
    newline = "\r\n" if b"\r" in saved else "\n"
    try:
        path.write_text(text, encoding, newline=newline)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {error.strerror}") from None


def inline(value: Any) -> Any:
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(inline, value))
        return array
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: inline(item) for key, item in value.items()})
    return table
