"""The form for a new job: what was typed, and the request that it stands for."""

import ast
import re
import symtable
import textwrap
from dataclasses import replace

from pydantic import JsonValue, ValidationError

from kvet_schemas.base import Model, unknown
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project import assignments, building
from kvet_schemas.requests import JobRequest
from kvet_schemas.sources import clean_path
from kvet_schemas.trees import SourceError

_DEFAULT_FILE = "kernel.py"
_CAUSES = {
    "string_too_long": "use {max_length:,} characters at most",
    "too_long": "give {max_length:,} at most",
    "string_pattern_mismatch": "it holds a character that cannot be used here",
}


class Draft(Model):
    kernel: str = "paste"  # or `own`, or `earlier`
    job: str = ""  # whose kernel `earlier` means
    op: str = ""  # by default, guessed from the function's name
    source: str = ""
    file: str = ""
    function: str = ""
    inputs: str = ""  # like `reference`, the name of a function in `source`
    reference: str = ""
    mutates: str = ""
    shapes: str = ""
    sizes: str = ""
    dtypes: list[str] = []
    modes: list[str] = []
    suite: str = ""
    device: str = ""
    card: str = ""


class Mistakes(Exception):
    def __init__(self, **causes: str) -> None:
        """Each is named after its field; `form` is for those that belong to none."""
        self.causes = causes


def request_of(draft: Draft, earlier: JobRequest | None) -> JobRequest:
    chosen = {"shapes": split_shapes(draft.shapes), "dtypes": draft.dtypes, "modes": draft.modes}
    words = {name: getattr(draft, name).strip() or None for name in ("suite", "device", "card")}
    overrides = building.Overrides(fields=chosen | words)
    causes: dict[str, str] = {}
    try:
        try:
            return _request(draft, earlier, overrides)
        except Mistakes as mistakes:
            causes = mistakes.causes
        # The lab's own op stands in, so that the other fields' mistakes show at the same time.
        building.for_text({}, None, overrides)
    except ValidationError as error:
        causes = _at_fields(error) | causes
    raise Mistakes(**causes)


def split_shapes(typed: str) -> list[str]:
    """Takes `8x256, 4x64`, `[8, 256] [4, 64]`, or a shape on each line."""
    unbracketed = re.sub(r"torch\.Size|[\[\]()]", "\n", typed)
    shapes: list[str] = []
    for part in re.split(r"[\n;]", unbracketed):
        part = " ".join(part.split()).strip(", ")
        part = re.sub(r" ?[xX\N{MULTIPLICATION SIGN}*] ?", "x", part)
        several = re.fullmatch(r"[\d_x, ]+", part) and "x" in part
        shapes += _several_shapes(part) if several else [part]
    return [shape for shape in shapes if shape]


def _several_shapes(typed: str) -> list[str]:
    """A comma may also part thousands, as in `8x1,024`, unless it lies between two whole shapes."""
    shapes: list[str] = []
    for gap, piece in re.findall(r"([, ]*)([^, ]+)", typed):
        before = shapes[-1] if shapes else ""
        fits = re.search(
            r"(?<!\d)\d{1,3},\d{3}(?!\d)$", f"{before[-4:]}{gap}{piece[:4].rstrip('x')}"
        )
        if fits and (piece.startswith("0") or "x" not in piece or "x" not in before):
            shapes[-1] += f"_{piece}"
        else:
            shapes.append(piece)
    return shapes


def _request(draft: Draft, earlier: JobRequest | None, overrides: building.Overrides) -> JobRequest:
    overrides = replace(overrides, sizes=_sizes(draft.sizes))
    if draft.kernel == "own":
        return building.for_text({}, None, overrides)
    if draft.kernel != "earlier":
        return _pasted(draft, overrides)
    if earlier is None:
        raise Mistakes(job="choose a kernel whose sources the lab still has")
    return building.for_earlier(earlier, overrides)


def _sizes(typed: str) -> dict[str, JsonValue]:
    """Takes `heads=8, causal = true`."""
    try:
        return assignments.scalars(
            "the size", re.findall(r"[^\s,;]+", re.sub(r" *= *", "=", typed))
        )
    except SourceError as error:
        raise Mistakes(sizes=str(error)) from None


def _pasted(draft: Draft, overrides: building.Overrides) -> JobRequest:
    source = textwrap.dedent(draft.source.replace("\r\n", "\n"))
    if not source.strip():
        raise Mistakes(source="paste the kernel's source, or open its file")
    named, _, function = draft.function.replace("::", ":").rpartition(":")
    file = named.strip() or draft.file.strip() or _DEFAULT_FILE
    try:
        file = clean_path(f"{file.removesuffix('.py')}.py")
    except ValueError as error:
        raise Mistakes(**{"function" if named else "file": str(error)}) from None
    _definitions(source)  # which shows a syntax error
    inputs, reference = (_defined(source, f, getattr(draft, f)) for f in ("inputs", "reference"))
    if inputs and not (reference or draft.op):
        raise Mistakes(reference="an input function needs a reference, or an op that has one")
    function = _defined(source, "function", function)
    function = function or _only_choice(source, draft.op, {inputs, reference})
    inputs, reference = (name and f"{file}:{name}" for name in (inputs, reference))
    written = draft.mutates.replace(",", " ").split()
    chosen = replace(overrides, op=draft.op, inputs=inputs, reference=reference, mutates=written)
    try:
        return building.for_text({file: source}, f"{file}:{function}", chosen)
    except ValidationError:
        raise
    except ValueError as error:
        raise Mistakes(op=str(error)) from None


def _defined(source: str, field: str, typed: str) -> str:
    """The name, which is empty if none was typed."""
    name = typed.rpartition(":")[2].strip().removesuffix("()")
    if name and not all(part.isidentifier() for part in name.split(".")):
        raise Mistakes(**{field: f"{name[:80]!r} is not the name of a function or class"})
    if name and not _may_define(source, name.split(".")[0]):
        raise Mistakes(**{field: str(unknown("function", name, _definitions(source)))})
    return name


def _may_define(source: str, name: str) -> bool:
    if re.search(r"import\s+\*|\bglobals?\b", source):
        return True
    try:
        symbol = symtable.symtable(source, "", "exec").lookup(name)
    except KeyError:
        return False
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True  # the job will say
    return symbol.is_assigned() or symbol.is_imported()


def _only_choice(source: str, op: str, taken: set[str]) -> str:
    names = [name for name in _definitions(source) if name not in taken]
    ops = [name.replace("_", "") for name in ([op] if op else BUILTIN_OPS)]
    choices = [name for name in names if name.lower().replace("_", "") in ops] or names
    if len(choices) != 1:
        among = f": one of {', '.join(choices[:20])}" if choices else ""
        raise Mistakes(function=f"name the function to check{among}")
    return choices[0]


def _definitions(source: str) -> list[str]:
    """Public functions and classes, without Triton kernels. The source is parsed, never run."""
    try:
        body = ast.parse(source).body
        defined = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        plain = [n for n in defined if "jit" not in "".join(map(ast.unparse, n.decorator_list))]
    except SyntaxError as error:
        raise Mistakes(source=f"line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        return []
    return list(dict.fromkeys(node.name for node in plain if not node.name.startswith("_")))


def _at_fields(error: ValidationError) -> dict[str, str]:
    causes: dict[str, str] = {}
    for mistake in error.errors():
        cause = mistake["msg"].removeprefix("Value error, ")
        if mistake["type"] != "value_error":  # which is in our own words
            wording = _CAUSES.get(mistake["type"], "this cannot be used here")
            cause = wording.format_map(mistake.get("ctx", {}))
        place = mistake["loc"]
        if not place:  # the request as a whole: shapes that do not fit the op, or too many
            field = "sizes" if re.search(r"^(unknown|the) size|is derived", cause) else "shapes"
        elif place[0] == "candidate":
            field = "function" if "entry" in place else "source"
        else:
            field = str(place[0]) if place[0] in Draft.model_fields else "form"
        if mistake["type"] == "string_pattern_mismatch" and field == "card":
            cause = "write words of a card's name, as in H100"
        causes.setdefault(field, cause)
    return causes
