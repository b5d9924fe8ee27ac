"""Writes a first kvet.toml."""

import ast
import json
import re
from collections.abc import Sequence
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
# env = {{ FAST_PATH = "1" }}              # set before it is imported
# sizes = {{ N = 4096 }}                   # the only value of a size or choice that it takes
# dtypes = ["float16", "bfloat16"]        # by default float32 as well
# layouts = ["contiguous"]                # by default any strides and offset
# overwrites_grad = true                  # backward may write to the incoming gradient
# batch_invariant = true                  # a row has the same bits in any batch
# deterministic = true                    # repeated calls give the same bits

# [[kernels.{name}.waivers]]
# kind = "input_mutated"
# argument = "x"
# reason = "Callers never read x again."
"""
_OP = """\
# A first guess from the function's parameters: check the shapes, and write the reference.
# For what a table cannot say, such as cumulative lengths, set `inputs = "FILE.py:NAME"` instead.
[ops.{name}]
reference = {reference}
{mutates}
independent = ["..."]

[ops.{name}.inputs]
{inputs}
# labels = {{ shape = "...", dtype = "int64", high = "N" }}

[ops.{name}.scalars]
{scalars}

"""
_FUNCTION_OP = """\
[ops.{name}]
inputs = {inputs}
reference = {reference}
{mutates}

"""


def starter(
    entry: str,
    op: str | None,
    reference: str | None,
    inputs: str | None = None,
    mutates: Sequence[str] = (),
) -> str:
    entry = clean_entry(entry)
    file, _, function = entry.rpartition(":")
    name = re.sub(r"[^A-Za-z0-9_]", "_", function)
    known = builtin_op(op).name if op else None if inputs or mutates else guess_op(entry)
    if known and not inputs:
        if mutates:
            raise ValueError(f"{known} writes no input; leave out --op, or give --inputs too")
        kernel = _KERNEL.format(name=name, entry=json.dumps(entry), op=json.dumps(known))
        own = f"reference = {json.dumps(reference)}\n" if reference else ""
        return kernel.replace("# args", f"{own}# args")
    reference = reference or (builtin_op(known).reference if known else f"{file}:reference")
    written = f"mutates = {json.dumps(mutates)}" if mutates else '# mutates = ["out"]'
    common = {"name": name, "reference": json.dumps(reference), "mutates": written}
    kernel = _KERNEL.format(name=name, entry=json.dumps(entry), op=json.dumps(name))
    if inputs:
        return _FUNCTION_OP.format(inputs=json.dumps(clean_entry(inputs)), **common) + kernel
    tensors, scalars = _parameters(Path(file), function)
    described = _OP.format(
        inputs="\n".join(f'{tensor} = "... N"' for tensor in tensors or ["x"]),
        scalars="\n".join(f"{n} = [{json.dumps(v)}]" for n, v in scalars.items())
        or "# eps = [1e-6, 1e-3]",
        **common,
    )
    return described + kernel


def _defined(body: list[ast.stmt], name: str) -> ast.stmt | None:
    return next((node for node in body if getattr(node, "name", None) == name), None)


def _parameters(path: Path, function: str) -> tuple[list[str], dict[str, float]]:
    """Those without a default are taken for tensors, and those with a number for scalars."""
    body = bundles.parse(read_text(DISK, path)).body if path.is_file() else []
    found, leading = _defined(body, function.removesuffix(".apply")), 0
    if isinstance(found, ast.ClassDef):
        # A module's `self` comes first, and so does a Function's `ctx` unless it is set up apart.
        leading = not _defined(found.body, "setup_context")
        found = _defined(found.body, "forward")
    if not isinstance(found, ast.FunctionDef):
        return [], {}
    names = [arg.arg for arg in found.args.args][leading:]
    required = len(names) - len(found.args.defaults)
    scalars = {
        name: default.value
        for name, default in zip(names[required:], found.args.defaults, strict=True)
        if isinstance(default, ast.Constant) and isinstance(default.value, int | float)
    }
    return names[:required], scalars
