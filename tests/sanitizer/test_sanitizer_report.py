"""The reports are compute-sanitizer 2025.3's own, from an H200, on the kernels in `cuda/`."""

import re
from pathlib import Path

import pytest

from kvet_schemas.findings import Location
from kvet_workers.protocol import Held, Launching
from kvet_workers.sanitizer import report as sanitizer_report
from tests.helpers import ROOT

HERE = Path(__file__).parent
CUDA = {"cuda/faults.cu": (HERE / "cuda/faults.cu").read_text()}
LAUNCHES = {"launches.cu": "write_past_end<<<1, 64>>>(x);\ndouble_in_place<<<1, 64>>>(x);"}


def report(name):
    return (HERE / "reports" / f"{name}.txt").read_text()


def older(name):
    """Rewritten as versions up to CUDA 12.2 put a place."""
    place = r"(?<=\bat )(.+?)\+(0x\w+) in (\S+)"
    text = re.sub(place, r"\2 in /tmp/job/source/\3:\1", report(name))
    assert text != report(name)
    return text


@pytest.mark.parametrize("report", [report, older])
@pytest.mark.parametrize(
    ("tool", "kind", "source"),
    [
        ("memcheck", "out_of_bounds", "out[threadIdx.x + 1] = 1;"),
        ("racecheck", "race", "tile[threadIdx.x] = threadIdx.x;"),
        ("initcheck", "uninitialized", "out[threadIdx.x] *= 2;"),
        ("synccheck", "bad_barrier", "__syncwarp(0xff);"),
    ],
)
def test_every_thread_s_error_becomes_one_finding_at_its_line(report, tool, kind, source):
    [finding] = sanitizer_report.findings(report(tool), tool, CUDA, {})

    assert (finding.kind, finding.severity) == (kind, "error")
    assert (finding.location.file, finding.location.source) == ("cuda/faults.cu", source)
    assert sanitizer_report.tool_failure(report(tool)) is None


@pytest.mark.parametrize("report", [report, older])
def test_a_triton_kernel_gets_its_launch(report):
    files = {"a/norms.py": "", "b/norms.py": (ROOT / "examples/norms.py").read_text()}
    definition, site = (Location(file="b/norms.py", line=line) for line in (29, 73))
    launches = {
        "backward_kernel": Launching(name="backward_kernel", definition=definition, site=site)
    }

    [finding] = sanitizer_report.findings(report("memcheck_triton"), "memcheck", files, launches)

    assert (finding.location.file, finding.location.line) == ("b/norms.py", 37)
    assert finding.launch == site
    start = r"Invalid __global__ read of size 4 bytes at (0x620 in norms.py:37:)?backward_kernel"
    assert re.match(start, finding.message)


def test_a_clean_report_among_other_output_has_no_findings():
    output = "========= COMPUTE-SANITIZER\n==========\nhello\n========= ERROR SUMMARY: 0 errors\n"

    found = sanitizer_report.report_in(output)

    assert found.splitlines() == [
        "========= COMPUTE-SANITIZER",
        "========= ERROR SUMMARY: 0 errors",
    ]
    assert sanitizer_report.findings(found, "memcheck", {}, {}) == []


@pytest.mark.parametrize(
    "frames",
    [
        ("at helper+0x10 in library.h:9", "Device Frame: kernel+0x70 in faults.cu:17"),
        ("at helper+0x10 in library.h:9", "Device Frame:kernel+0x70 in /src/faults.cu:17"),
        ("at helper in faults.cu:17", "Device Frame: kernel+0x70 in faults.cu:3"),
        ("at 0x10 in /library.h:9:a::helper", "Device Frame:/src/faults.cu:17:kernel [0x70]"),
    ],
)
def test_an_error_in_a_called_function_gets_the_innermost_submitted_line(frames):
    text = "\n=========     ".join(["========= Invalid __global__ read of size 4 bytes", *frames])
    site = Location(file="k.py", line=5)
    launches = {"kernel": Launching(name="kernel", definition=None, site=site)}

    [finding] = sanitizer_report.findings(text, "memcheck", CUDA, launches)

    assert (finding.location.line, finding.launch) == (17, site)


@pytest.mark.parametrize("report", [report, older])
def test_an_unknown_error_in_a_kernel_still_fails(report):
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


@pytest.mark.parametrize(
    ("memory", "is_its_own", "points_to_the_compiler"),
    [("__shared__", False, True), ("__shared__", True, False), ("__global__", False, False)],
)
def test_an_access_past_shared_memory_points_to_whoever_laid_it_out(
    memory, is_its_own, points_to_the_compiler
):
    text, name = report("memcheck_triton").replace("__global__", memory), "backward_kernel"
    launch = Launching(name=name, definition=None, site=None, manages_shared_memory=is_its_own)

    [finding] = sanitizer_report.findings(text, "memcheck", {}, {name: launch})

    assert (finding.kind, finding.severity) == ("out_of_bounds", "error")
    assert ("Triton's compiler" in (finding.hint or "")) == points_to_the_compiler


@pytest.mark.parametrize(
    ("tool", "start"), [("memcheck", 0x7F8366804800), ("initcheck", 0x7FCA9A800800)]
)
def test_a_finding_names_its_tensor_and_its_launch(tool, start):
    tensors = [
        Held(start=start + 256 * n, size=256, name=f"`t{n}`", argument=f"t{n}") for n in (-1, 0, 1)
    ]

    [finding] = sanitizer_report.findings(report(tool), tool, CUDA | LAUNCHES, {}, tensors)

    assert (finding.argument, finding.message[-12:]) == ("t0", "That is `t0`")
    assert (finding.launch.file, finding.launch.line) == ("launches.cu", 1 + (tool == "initcheck"))


def test_a_race_in_a_device_function_gets_the_launch_of_the_kernel_that_calls_it():
    source = """\
template <bool B> __device__ float summed(float v) { return parts[0] = v; }
__global__ void first(float* x) { x[0] = 1; }
__global__ void second(float* x) {
  x[0] = summed<true>(x[1]);
}
void one() { first<<<1, 64>>>(x); }
void two() { second<<<1, 64>>>(x); }
"""
    text = (
        "========= Error: Race reported between Write access at float summed<(bool)1>(float)+0xb00"
        " in k.cu:1"
    )

    [finding] = sanitizer_report.findings(text, "racecheck", {"k.cu": source}, {})

    assert (finding.severity, finding.location.line, finding.launch.line) == ("error", 1, 7)


@pytest.mark.parametrize("tool", ["racecheck", "initcheck", "synccheck", "memcheck"])
def test_of_pytorch_s_own_kernels_only_a_bad_access_counts(tool):
    other = {"k.cu": "__global__ void own() {}"}

    assert len(sanitizer_report.findings(report(tool), tool, other, {})) == (tool == "memcheck")
    assert len(sanitizer_report.findings(report(tool), tool, {}, {})) == 1


def test_what_pytorch_has_computed_is_never_uninitialised():
    computed = Held(start=0x7FCA9A800800, size=256, name="y", argument=None, is_fresh=False)

    assert sanitizer_report.findings(report("initcheck"), "initcheck", CUDA, {}, [computed]) == []
