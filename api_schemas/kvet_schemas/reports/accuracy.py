"""How accurate a kernel is beside plain PyTorch: a row for each tensor, a column for each dtype."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from kvet_schemas.jobs import Accuracy

TITLE = "error (PyTorch's)"
MOST_TENSORS = 8


class Errors(NamedTuple):
    dtypes: list[str]
    rows: dict[str, list[str]]  # by tensor, a cell for each dtype


def errors(checks: Iterable[tuple[str | None, Sequence[Accuracy]]]) -> Errors:
    """From each check's dtype and accuracy. A cell has the medians over the cases."""
    pairs: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for dtype, tensors in checks:
        for found in tensors:
            if dtype and found.error is not None and found.pytorch_error is not None:
                pairs.setdefault((found.tensor, dtype), []).append(
                    (found.error, found.pytorch_error)
                )
    dtypes = sorted({dtype for _, dtype in pairs}, reverse=True)
    names = list(dict.fromkeys(tensor for tensor, _ in pairs))[:MOST_TENSORS]
    rows = {name: [_cell(pairs.get((name, dtype))) for dtype in dtypes] for name in names}
    return Errors(dtypes, rows)


def _cell(pairs: list[tuple[float, float]] | None) -> str:
    if not pairs:
        return "-"
    own, plain = (f"{m:.1e}" if (m := median(side)) else "0" for side in zip(*pairs, strict=True))
    return f"{own} ({plain})"
