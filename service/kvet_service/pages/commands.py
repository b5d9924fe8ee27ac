"""A request from the form, as a `kvet` and as a `curl` command."""

import json
import shlex
from typing import NamedTuple

from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.names import SHORT_DTYPE
from kvet_schemas.requests import Candidate, Intent, JobRequest

LONGEST_BODY = 20_000
LINE = 52


class Commands(NamedTuple):
    kvet: str
    curl: str
    files: list[str]  # that `kvet` must find
    needs_project: bool  # `kvet` finds the op, the intent or long `args` in the kernel's kvet.toml
    needs_download: bool  # `curl` reads request.json


def body_of(request: JobRequest) -> str:
    """With one field to a line, and the long one last."""
    fields = {} if request.problem else {"op": request.op}
    fields |= request.model_dump(mode="json", exclude_defaults=True)
    names = sorted(fields, key=lambda name: name == "candidate")
    return "{" + ",\n ".join(f'"{name}": {json.dumps(fields[name])}' for name in names) + "}"


def commands(request: JobRequest, lab_url: str) -> Commands:
    body = body_of(request)
    long = len(body) > LONGEST_BODY
    # The quoted delimiter stops all expansion, and no line of the body can equal it.
    data = "@request.json" if long else f"@- <<'JSON'\n{body}\nJSON"
    curl = (
        f"curl {shlex.quote(f'{lab_url}/v1/jobs')} \\\n"
        f'  -H "Authorization: Bearer $KVET_TOKEN" \\\n  --data-binary {data}'
    )
    kvet = f"KVET_URL={shlex.quote(lab_url)} \\\n{_wrapped(_arguments(request))}"
    files = [*request.subject.files, *(request.problem.files if request.problem else [])]
    return Commands(kvet, curl, files, _in_project(request), long)


def _in_project(request: JobRequest) -> bool:
    in_options = isinstance(request.op, str) or _is_given_by_inputs(request)
    declared = request.intent != Intent() or not in_options
    is_listed = request.origin.kernel is not None and not request.problem
    return declared or is_listed or _has_long_args(request)


def _is_given_by_inputs(request: JobRequest) -> bool:
    """Whether --inputs, --ref and --mutates say all of the op."""
    op = request.op
    if isinstance(op, str) or op.name not in ("custom", *BUILTIN_OPS):
        return False
    return bool(op.function) and not (op.independent or request.origin.kernel)


def _has_long_args(request: JobRequest) -> bool:
    return len(repr(request.subject.args)) > LONGEST_BODY


def _arguments(request: JobRequest) -> list[str]:
    """Quoted for a shell, each option with its value."""
    words = ["kvet", "check"]
    op, reference = request.spec, request.reference
    options: list[tuple[str, str | None]] = [("op", op.name)]
    if request.problem:
        options = [("problem", request.problem.file)]
    elif _is_given_by_inputs(request):
        options = [("op", op.name if op.name in BUILTIN_OPS else None), ("inputs", op.function)]
        options += [("mutates", name) for name in op.mutates]
        reference = reference if op.name in BUILTIN_OPS else op.reference
    if candidate := request.candidate:
        target = _target(request, candidate)
        words += [f"./{target}" if target.startswith(("-", "~")) else target]
        args = {} if _has_long_args(request) else candidate.args
        options += [("arg", f"{name}={value!r}") for name, value in args.items()]
        options += [("env", f"{name}={value}") for name, value in candidate.env.items()]
    options += [("ref", reference), ("python", request.python)]
    options += [("shape", "x".join(map(str, shape))) for shape in request.shapes]
    options += [("size", f"{name}={value!r}") for name, value in request.sizes.items()]
    options += [("dtype", SHORT_DTYPE[dtype]) for dtype in request.dtypes]
    options += [("mode", mode) for mode in request.modes]
    options += [("suite", request.suite), ("device", request.device), ("card", request.card)]
    given = [f"--{name} {shlex.quote(value)}" for name, value in options if value]
    return [shlex.join(words), *given]


def _target(request: JobRequest, candidate: Candidate) -> str:
    if not request.problem:
        return request.origin.kernel or candidate.entry
    # Only a solution's JSON says how its outputs are passed, and a request lacks that file's name.
    return candidate.entry if candidate.destination_passing is None else "SOLUTION.json"


def _wrapped(arguments: list[str]) -> str:
    lines = arguments[:1]
    for argument in arguments[1:]:
        if len(lines[-1]) + len(argument) < LINE:
            lines[-1] += f" {argument}"
        else:
            lines.append(argument)
    return " \\\n  ".join(lines)
