"""The op of an entry for which none is named."""

import re
from collections.abc import Iterable, Sequence

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project.reading import ProjectFile
from kvet_schemas.trees import SourceError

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
# Beside a built-in op's name, each of these speaks of another op, as in `log_softmax`.
_OTHER_OPS = frozenset(
    """log masked scaled causal gumbel sparse topk argmax max min mean sum cumsum dropout gated bias
    add residual linear gelu relu silu geglu sigmoid tanh group batch instance l2 quant quantize
    dequant fp8 int8 batched grouped sliding window alibi softcap binary""".split()
)
_OWN_WORDS = {  # of those, the ones that an op covers
    "add_rmsnorm": "add residual",
    "swiglu": "silu gated",
    "cross_entropy": "log mean sum",
    "attention": "scaled causal grouped",
    "varlen_attention": "scaled causal grouped",
    "paged_attention": "scaled causal grouped",
}


def guess_op(entry: str) -> str | None:
    """The built-in op that a function's name, or else its file's, speaks of."""
    op = _guess(entry, BUILTIN_OPS, _SPELLINGS)
    return op if op and not _other_word(entry, op) else None


def default_op(project: ProjectFile, entry: str | None) -> str:
    name, own = (entry or "").rpartition(":")[2], project.op_names
    if name in own:
        return name
    first = _guess(entry or "", _FIRST_OPS, {"silumul": "swiglu"})
    if entry and (len(own) == 1 or first in own):
        return first or own[0]
    return _guess(entry or "", BUILTIN_OPS, _SPELLINGS) or "rmsnorm"


def require_fit(entry: str, op: str, parameters: Sequence[str]) -> None:
    """Asks for the op, unless the built-in one that was guessed may well be what `entry` does."""
    name = entry.rpartition(":")[2]
    if word := _other_word(entry, op):
        cause = f"`{word}` makes it another op than {op}"
    elif _guess(entry, BUILTIN_OPS, _SPELLINGS) or _is_a_norm(entry, parameters):
        return
    else:
        cause = "its name speaks of no built-in op"
    raise SourceError(
        f"which op is `{name}`? {cause[0].upper()}{cause[1:]}. Name one with --op "
        f"({', '.join(BUILTIN_OPS)}), or describe it with --inputs and --ref, or in kvet.toml"
    )


def told(op: str) -> str:
    return f"The op was guessed to be {op}. If it is another, name it with --op or in kvet.toml."


def _is_a_norm(entry: str, parameters: Sequence[str]) -> bool:
    names = {name.lower() for name in parameters}
    is_named = re.search("norm(?!al)|rms", entry.rsplit("/")[-1].lower())
    return "bias" not in names and bool(is_named or names & {"weight", "w", "gamma"})


def _other_word(entry: str, op: str) -> str | None:
    """In the function's name, and in its file's if the guess came from there."""
    file, _, name = entry.rsplit("/")[-1].rpartition(":")
    stem = "" if _guess(name, BUILTIN_OPS, _SPELLINGS) else file.removesuffix(".py")
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", f"{stem.rpartition('.')[2]}_{name}")
    words: list[str] = re.findall("[a-z0-9]+", spaced.lower().replace(op.replace("_", ""), "_"))
    if words[-1:] in (["backward"], ["bwd"]) and not {"forward", "fwd", "with"} & {*words}:
        return words[-1]
    others = _OTHER_OPS.difference(_OWN_WORDS.get(op, "").split())
    return next((word for word in words if word in others), None)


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
