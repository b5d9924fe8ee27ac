import pytest

from kvet import sources
from kvet_schemas import cuda_source


@pytest.mark.parametrize(
    "head",
    [
        "__global__ void k(float* x)",
        'extern "C" __global__ void\nk (float* x)',
        "template <int N> static __global__ __launch_bounds__(f(N), 2) void k(float* x)",
        "__global__ void __launch_bounds__(256) k(float* x)",
        "// __global__ void old() {}\n__global__ void k();\n__global__ void k()",
    ],
)
def test_a_kernel_is_found_at_its_definition(head):
    assert list(cuda_source.kernels_in(f"{head} {{}}")) == [("k", head.count("\n") + 1)]


@pytest.mark.parametrize(
    "symbol",
    ["k", "void a::k<float, 4>(float*)", "(anonymous namespace)::k(int)", "<unnamed>::k()"],
)
def test_a_symbol_s_short_name(symbol):
    assert cuda_source.short_name(symbol) == "k"


def test_the_headers_that_a_source_includes_are_sent(tmp_path):
    files = {
        "op.py": 'load("op", ["csrc/op.cu"])\nINLINE = """\n#include "inline.h"\n"""\ndef f(): ...',
        "csrc/op.cu": '#include <cuda.h>\n#include "near.cuh"\n#include <lib/far.h>',
        "csrc/near.cuh": '#include "near.cuh"',
        "include/lib/far.h": "",
        "inline.h": "",
    }
    for name, text in (files | {"csrc/unused.h": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert sources.collect(["op.py:f"], tmp_path).files == files
