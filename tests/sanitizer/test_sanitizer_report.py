"""The reports are compute-sanitizer 2025.3's own, from an H200, on the kernels in `cuda/`."""

from pathlib import Path

import pytest

from kvet_schemas.findings import Location
from kvet_workers.protocol import Launching
from kvet_workers.sanitizer import report as sanitizer_report
from tests.helpers import ROOT

HERE = Path(__file__).parent
CUDA = {"cuda/faults.cu": (HERE / "cuda/faults.cu").read_text()}


def report(name):
    return (HERE / "reports" / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("tool", "kind", "source"),
    [
        ("memcheck", "out_of_bounds", "out[threadIdx.x + 1] = 1;"),
        ("racecheck", "race", "tile[threadIdx.x] = threadIdx.x;"),
        ("initcheck", "uninitialized", "out[threadIdx.x] *= 2;"),
        ("synccheck", "bad_barrier", "__syncwarp(0xff);"),
    ],
)
def test_every_thread_s_error_becomes_one_finding_at_its_line(tool, kind, source):
    [finding] = sanitizer_report.findings(report(tool), tool, CUDA, {})

    assert (finding.kind, finding.severity) == (kind, "error")
    assert (finding.location.file, finding.location.source) == ("cuda/faults.cu", source)
    assert sanitizer_report.tool_failure(report(tool)) is None


def test_a_triton_kernel_gets_its_launch():
    files = {"a/norms.py": "", "b/norms.py": (ROOT / "examples/norms.py").read_text()}
    definition, site = (Location(file="b/norms.py", line=line) for line in (29, 73))
    launches = {
        "backward_kernel": Launching(name="backward_kernel", definition=definition, site=site)
    }

    [finding] = sanitizer_report.findings(report("memcheck_triton"), "memcheck", files, launches)

    assert (finding.location.file, finding.location.line) == ("b/norms.py", 37)
    assert finding.launch == site
    assert finding.message.startswith("Invalid __global__ read of size 4 bytes at backward_kernel")


def test_a_clean_report_among_other_output_has_no_findings():
    output = "========= COMPUTE-SANITIZER\n==========\nhello\n========= ERROR SUMMARY: 0 errors\n"

    found = sanitizer_report.report_in(output)

    assert found.splitlines() == [
        "========= COMPUTE-SANITIZER",
        "========= ERROR SUMMARY: 0 errors",
    ]
    assert sanitizer_report.findings(found, "memcheck", {}, {}) == []


def test_an_unknown_error_in_a_kernel_still_fails():
    text = report("memcheck").replace("Invalid __global__ write", "Novel trouble")

    [finding] = sanitizer_report.findings(text, "memcheck", CUDA, {})

    assert (finding.kind, finding.severity) == ("crash", "error")


def test_a_tool_that_cannot_work_blames_no_kernel():
    text = "========= Error: Device not supported. Please refer to the documentation."

    assert "Device not supported" in sanitizer_report.tool_failure(text)
    assert sanitizer_report.findings(text, "memcheck", {}, {}) == []


def test_a_race_in_shared_memory_that_triton_laid_out_is_only_a_warning():
    text = report("racecheck").replace("reverse_without_barrier(float *)", "kernel")
    launches = {"kernel": Launching(name="kernel", definition=None, site=None)}

    [finding] = sanitizer_report.findings(text, "racecheck", CUDA, launches)

    assert (finding.kind, finding.severity) == ("race", "warning")
