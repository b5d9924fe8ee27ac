from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ABSENT = object()


@contextmanager
def patched(owner: Any, **replacements: Any) -> Iterator[None]:
    """Replaces attributes of a module, class or object, and puts back just what was there."""
    originals = {name: vars(owner).get(name, _ABSENT) for name in replacements}
    for name, replacement in replacements.items():
        setattr(owner, name, replacement)
    try:
        yield
    finally:
        for name, original in originals.items():
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
