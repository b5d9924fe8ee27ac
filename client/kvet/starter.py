"""Writes a first kvet.toml."""

import ast
import json
import re
from pathlib import Path

from kvet.sources import DISK
from kvet_schemas.builtin_ops import builtin_op
from kvet_schemas.project import bundles
from kvet_schemas.project.guessing import guess_op
from kvet_schemas.sources import clean_entry
from kvet_schemas.trees import read_text

_KERNEL = """\
[kernels.{name}]
entry = {entry}
op = {op}
# args = {{ offset = 1.0 }}                # further arguments
# dtypes = ["float16", "bfloat16"]        # by default float32 as well
# layouts = ["contiguous"]                # by default any strides and offset
# overwrites_grad = true                  # backward may write to the incoming gradient

# [[kernels.{name}.waivers]]
# kind = "input_mutated"
# argument = "x"
# reason = "Callers never read x again."
"""
_OP = """\
# A first guess from the function's parameters: check the shapes, and write the reference.
[ops.{name}]
reference = {reference}
independent = ["..."]

[ops.{name}.inputs]
{inputs}
# labels = {{ shape = "...", dtype = "int64", high = "N" }}

[ops.{name}.scalars]
{scalars}

"""


def starter(entry: str, op: str | None, reference: str | None) -> str:
    entry = clean_entry(entry)
    file, _, function = entry.rpartition(":")
    name = re.sub(r"[^A-Za-z0-9_]", "_", function)
    op = builtin_op(op).name if op else guess_op(entry)
    kernel = _KERNEL.format(name=name, entry=json.dumps(entry), op=json.dumps(op or name))
    if op:
        return (
            kernel.replace("# args", f"reference = {json.dumps(reference)}\n# args")
            if reference
            else kernel
        )
    inputs, scalars = _parameters(Path(file), function)
    described = _OP.format(
        name=name,
        reference=json.dumps(reference or f"{file}:reference"),
        inputs="\n".join(f'{tensor} = "... N"' for tensor in inputs or ["x"]),
        scalars="\n".join(f"{n} = [{json.dumps(v)}]" for n, v in scalars.items())
        or "# eps = [1e-6, 1e-3]",
    )
    return described + kernel


def _parameters(path: Path, function: str) -> tuple[list[str], dict[str, float]]:
    """Those without a default are taken for tensors, and those with a number for scalars."""
    body = bundles.parse(read_text(DISK, path)).body if path.is_file() else []
    found = next((n for n in body if isinstance(n, ast.FunctionDef) and n.name == function), None)
    if found is None:
        return [], {}
    names = [arg.arg for arg in found.args.args]
    required = len(names) - len(found.args.defaults)
    scalars = {
        name: default.value
        for name, default in zip(names[required:], found.args.defaults, strict=True)
        if isinstance(default, ast.Constant) and isinstance(default.value, int | float)
    }
    return names[:required], scalars
