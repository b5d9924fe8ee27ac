"""A program under compute-sanitizer's memcheck, which also sees kernels that are not Triton's."""

from pathlib import Path

from kvet.errors import LabError
from kvet.programs.journal import Faulted, Journal
from kvet_workers.protocol import Launching
from kvet_workers.sanitizer import report
from kvet_workers.sanitizer import tool as sanitizer


def command(device: str, log: Path) -> list[str]:
    if device != "cuda" or not (program := sanitizer.find()):
        raise LabError("--sanitize needs a GPU and compute-sanitizer; see `kvet doctor`", 400)
    return [*sanitizer.command(program, "memcheck", processes="all"), "--log-file", str(log)]


def add_findings(journal: Journal, log: Path) -> None:
    said = report.report_in(log.read_text(errors="replace") if log.exists() else "")
    if failure := report.tool_failure(said) or (not said and "it did not start"):
        raise LabError(f"compute-sanitizer cannot run here: {failure}")
    kernels = {
        kernel.name: Launching(name=kernel.name, definition=kernel.location, site=None)
        for kernel in journal.kernels.total()
    }
    found = report.findings(said, "memcheck", {}, kernels)
    journal.faults += [Faulted(finding=f) for f in found if f.severity == "error"]
