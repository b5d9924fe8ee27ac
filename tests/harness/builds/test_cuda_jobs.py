"""With no GPU, CUDA C++ is compiled and no more."""

import uuid

from tests.helpers import needs_nvcc, told, written

pytestmark = needs_nvcc

SOURCE = '''
from torch.utils.cpp_extension import load_inline

KERNEL = """
// {mark}
template <typename T>
__global__ void scale(T* x) {{
  x[threadIdx.x] *= {factor};
}}
void run(float* x) {{ scale<<<1, 32>>>(x); }}
"""
open("lock", "w").close()  # as a killed build leaves it
try:
    load_inline(
        "tiny", "", KERNEL, no_implicit_headers=True, is_python_module=False, build_directory="."
    )
except {caught}:
    pass
rms_norm = right
'''


def candidate(factor="2", caught="()"):
    return written(SOURCE.format(mark=uuid.uuid4(), factor=factor, caught=caught))


def test_it_is_built_once_and_does_not_pass_even_with_a_fallback(cpu_lab):
    sent = candidate(caught="Exception")

    first, again = (cpu_lab.check(sent, suite="quick") for _ in range(2))

    assert (first.verdict, again.verdict) == ("incomplete", "incomplete"), told(first)
    assert "needs a GPU: its CUDA extension `tiny` compiles" in first.reason
    assert first.time_spent["build"] > 0 <= first.time_spent["load"]
    assert "build" not in again.time_spent


def test_a_compiler_s_error_is_told_in_short_at_its_line(cpu_lab):
    job = cpu_lab.check(candidate(factor="factor"), suite="quick")

    [finding] = job.findings
    assert (finding.kind, finding.location.source) == ("bad_candidate", "x[threadIdx.x] *= factor;")
    assert finding.message == '`tiny` does not compile: identifier "factor" is undefined'
