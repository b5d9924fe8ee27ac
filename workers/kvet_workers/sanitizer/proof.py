"""Whether a tool works. On some cards and drivers it turns itself off, and then finds nothing."""

import inspect

from kvet_schemas.findings import Kind
from kvet_workers.sanitizer import planted_faults, report

TOOLS: dict[str, Kind] = {
    "memcheck": "out_of_bounds",
    "racecheck": "race",
    "initcheck": "uninitialized",
    "synccheck": "bad_barrier",
}


def arguments(tool: str) -> list[str]:
    """With these, any Python makes the fault that the tool must find."""
    return ["-I", "-S", "-c", inspect.getsource(planted_faults), tool]


def why_blind(tool: str, output: str) -> str | None:
    """From all that such a Python printed under the tool. None if the tool works."""
    said = report.report_in(output)
    if failure := report.tool_failure(said):
        return f"compute-sanitizer cannot run here: {failure[:300]}"
    if any(finding.kind == TOOLS[tool] for finding in report.findings(said, tool, {}, {})):
        return None
    last_words = report.remark_in(output)
    return "compute-sanitizer misses a planted fault here" + (last_words and f": {last_words}")
