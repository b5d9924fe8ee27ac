"""The op of an entry for which none is named."""

from collections.abc import Iterable

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project.reading import ProjectFile


def guess_op(entry: str, among: Iterable[str] = BUILTIN_OPS) -> str | None:
    """The built-in op that a function's name, or else its file's, speaks of."""
    for part in reversed(entry.rsplit("/")[-1].split(":")):
        letters = "".join(filter(str.isalnum, part.lower())).replace("silumul", "swiglu")
        if op := next((op for op in among if op in letters), None):
            return op
    return None


def default_op(project: ProjectFile, entry: str | None) -> str:
    name, own = (entry or "").rpartition(":")[2], project.op_names
    only = own[0] if entry and len(own) == 1 else None
    return name if name in own else guess_op(entry or "") or only or "rmsnorm"
