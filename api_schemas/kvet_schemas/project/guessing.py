"""The op of an entry for which none is named."""

import re
from collections.abc import Iterable

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project.reading import ProjectFile

_SPELLINGS = {
    "silumul": "swiglu",
    "attn": "attention",
    "attentionvarlen": "varlenattention",
    "softmaxcrossentropy": "crossentropy",
}
# The first release had only these. A later op takes no entry from them, as it might
# `softmax.py:attention_probs`, or from a project's own.
_FIRST_OPS = ("rmsnorm", "layernorm", "softmax", "swiglu")
_FIRST_NAMES = "|".join([*_FIRST_OPS, "silumul"])


def guess_op(entry: str) -> str | None:
    """The built-in op that a function's name, or else its file's, speaks of."""
    return _guess(entry, BUILTIN_OPS, _SPELLINGS)


def default_op(project: ProjectFile, entry: str | None) -> str:
    name, own = (entry or "").rpartition(":")[2], project.op_names
    if name in own:
        return name
    first = _guess(entry or "", _FIRST_OPS, {"silumul": "swiglu"})
    if entry and (len(own) == 1 or first in own):
        return first or own[0]
    return guess_op(entry or "") or "rmsnorm"


def _guess(entry: str, ops: Iterable[str], spellings: dict[str, str]) -> str | None:
    parts = reversed(entry.rsplit("/")[-1].split(":"))
    names = ["".join(filter(str.isalnum, part.lower())) for part in parts]
    for letters in sorted(names, key=lambda name: not re.search(_FIRST_NAMES, name)):
        for spelling, usual in spellings.items():
            letters = letters.replace(spelling, usual)
        named = [op for op in ops if op.replace("_", "") in letters]
        # `fused_add_rms_norm` speaks of rmsnorm only as a part of add_rmsnorm.
        if whole := [op for op in named if not any(op in other for other in {*named} - {op})]:
            return whole[0]
    return None
