"""Writes a script that shows a job's failures with only torch, Triton and the user's files."""

import ast
import pprint
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import MODES
from kvet_workers.engine.cases import recipes
from kvet_workers.engine.plan import is_heavy
from kvet_workers.protocol import Assignment, plain
from kvet_workers.sanitizer import tool as sanitizer

_REPLAY = "kvet_workers.harness.process.replay"
_MARK = "# The job's failures and the checker's source go here.\n"


def script(assignment: Assignment, findings: list[Finding], environment: Environment) -> str | None:
    failures = [
        _failure(assignment, finding, environment)
        for finding in findings
        if finding.severity == "error" and finding.case and finding.kind != "regression"
    ]
    if not failures:
        return None
    needed = {finding.case.capture for finding in findings if finding.case}
    captures = {name: file for name, file in assignment.captures.items() if name in needed}
    assignment = assignment.model_copy(update={"captures": captures})
    roots = [_REPLAY, assignment.op.reference.rpartition(":")[0]]
    roots += [f"kvet_workers.harness.modes.{failure['module']}" for failure in failures]
    sources = "".join(f"    {name!r}: {_quoted(text)},\n" for name, text in _closure(roots).items())
    data = (
        f"FAILURES = {pprint.pformat(failures, width=100, sort_dicts=False)}\n\n"
        f"ASSIGNMENT = {plain(assignment)!r}\n\n"
        f"CHECKER = {{\n{sources}}}\n"
    )
    template = files(__package__).joinpath("repro_template.txt").read_text()
    return template.replace(_MARK, data)


def _failure(
    assignment: Assignment, finding: Finding, environment: Environment
) -> dict[str, object]:
    assert finding.case
    mode = finding.mode if finding.mode in MODES else "eager"
    tool = sanitizer.command(Path("compute-sanitizer"), mode) if MODES[mode].tool else []
    return {
        "kind": finding.kind,
        "message": finding.message,
        "mode": mode,
        "case": plain(finding.case),
        "module": MODES[mode].module,
        "neighbours": plain(recipes.neighbours(assignment.op, finding.case, mode)),
        "heavy": is_heavy(finding.case, environment),
        "tool": tool,
        "needs_gpu": MODES[mode].needs_gpu or _only_on_gpu(finding, environment),
    }


def _only_on_gpu(finding: Finding, environment: Environment) -> bool:
    """Whether a pass in the interpreter would say nothing about it."""
    return environment.device == "cuda" and finding.kind in ("crash", "race", "timeout")


def _closure(roots: list[str]) -> dict[str, str]:
    """The source of each of our modules that `roots` need. Packages are left empty."""
    sources: dict[str, str] = {}
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name not in sources and (found := _module(name)):
            sources[name] = found[0]
            waiting += found[1]
    return dict(sorted(sources.items()))


@cache
def _module(name: str) -> tuple[str, list[str]] | None:
    """A module's source, and the names that it imports when it runs."""
    package, *parts = name.split(".")
    spec = find_spec(package) if package.startswith("kvet_") and parts else None  # imports nothing
    path = spec and Path(str(spec.origin)).parent.joinpath(*parts).with_suffix(".py")
    if not path or not path.is_file():
        return None
    text = path.read_text()
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.ImportFrom)]
    names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    names += [f"{name}.__init__" for name in names if name.startswith("kvet_workers.")]
    return text, [*names, *(str(node.module) for node in imports)]


def _quoted(text: str) -> str:
    return repr(text) if "'''" in text else f"r'''\n{text}'''"
