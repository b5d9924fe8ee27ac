"""Orders the edits of all functions by their chance of a cure, for the time that they take."""

import ast
import linecache
import math
from collections import Counter
from collections.abc import Iterator

from kvet_workers.harness.lines import edits, host_edits, kernel_edits
from kvet_workers.harness.lines.edits import Edit
from kvet_workers.harness.lines.functions import Function
from kvet_workers.harness.lines.leads import Line
from kvet_workers.harness.lines.reruns import Reruns

ASIDE = 0.3  # the chance of code that has no plain part in the fault
_PHRASES = (ast.BinOp, ast.Compare, ast.Subscript)


def ranked(reruns: Reruns, focus: Line | None, is_stray: bool) -> list[Edit]:
    """`focus` is the line that is suspected, or where the fault shows."""
    kernels = [function for function in reruns.functions if not function.is_host]
    inner = next((each for each in kernels if focus and each.holds(*focus)), None)
    feeding = inner.feeding(focus[1]) if inner and focus else set()
    is_stray = is_stray and bool(reruns.strays)
    ignored = _ignored_scalars(reruns, kernels)
    phrases = {name: _phrases(name) for name in {function.filename for function in kernels}}
    steps = {name for kernel in kernels for name in kernel.loop_steps}
    chances = {}
    for function in reruns.functions:
        chance = _chance(reruns, function, inner if is_stray else None)
        for edit in _edits(function, ignored) if chance else ():
            if function.is_host and host_edits.lifts_the_cap_of(edit, steps):
                continue  # with one turn left, any fault between a loop's turns would seem cured
            is_aside = function is inner and edit.statement not in feeding
            if not (is_aside and is_stray):
                chances[edit] = chance * edit.weight * (ASIDE if is_aside else 1)
                chances[edit] *= (
                    1 if function.is_host else _oddness(edit, phrases[function.filename])
                )
    return sorted(chances, key=chances.__getitem__, reverse=True)


def _edits(function: Function, ignored: list[str]) -> Iterator[Edit]:
    yield from (host_edits if function.is_host else kernel_edits).of(function)
    for scalar in ignored:
        yield from edits.heeding(function, scalar)


def _phrases(filename: str) -> Counter[str]:
    """How often the file has each short expression."""
    lines = linecache.getlines(filename)
    try:
        nodes = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, _PHRASES)]
    except SyntaxError:  # a notebook's cell
        return Counter()
    return Counter(
        _bare(lines[node.lineno - 1][node.col_offset : node.end_col_offset])
        for node in nodes
        if node.lineno == node.end_lineno
    )


def _oddness(edit: Edit, phrases: Counter[str]) -> float:
    """Kernels repeat themselves. A slip is written once, and its cure is often written nearby."""
    around = edit.old if isinstance(edit.old, _PHRASES) else edit.function.parents[edit.old]
    if not isinstance(around, _PHRASES):
        return 1
    if phrases[_bare(ast.unparse(around))] > 1:
        return ASIDE
    is_known = phrases[_bare(edit.function.text(around, edit.old, edit.new))]
    # What is left when a term is dropped is always there, within the expression itself.
    return 8 if is_known > (edit.new in edit.function.parents) else 1


def _bare(text: str) -> str:
    return text.translate(str.maketrans("", "", " ()"))


def _chance(reruns: Reruns, function: Function, straying: Function | None) -> float:
    first = 0 if function.is_host else min(function.launches)
    launches = reruns.launches[first:]
    if straying:
        if min(function.launches) > max(straying.launches):
            return 0
        return 1 if function.launches & straying.launches else ASIDE**2
    is_aside = reruns.backward and not (function.is_host or launches[0].in_backward)
    return (ASIDE if is_aside else 1) / float(sum(launch.seconds for launch in launches) ** 0.5)


def _ignored_scalars(reruns: Reruns, kernels: list[Function]) -> list[str]:
    """The op's arguments whose values reach no kernel."""
    held = [n for each in kernels for variable in each.variables.values() for n in variable.numbers]
    return [
        name
        for name, value in reruns.scalars.items()
        if not any(math.isclose(value, number, rel_tol=1e-6) for number in held)
    ]
