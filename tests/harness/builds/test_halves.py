"""A .cu file that is built in two halves does what nvcc's own build does."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kvet_workers import toolkit
from kvet_workers.harness.builds import origins, splitting
from kvet_workers.harness.builds.compiling import Build, Source
from kvet_workers.harness.builds.store import Store
from tests.helpers import needs_nvcc

SOURCE = r"""
#include <cuda_runtime.h>
#define LAUNCH(n) plain<<<n, 2>>>(n, nullptr)
const int THREADS = 64;
static int calls = 0;  // a '}' and a "{" in a comment
struct Pair { int a, b; };
__host__ __device__ int twice(int n) { return 2 * n; }
__device__ __forceinline__ float scaled(float x) { return __expf(x) * twice(THREADS); }

static __global__ void plain(int n, float* x) { x[threadIdx.x] = scaled(x[n]); }

namespace ops {
template <typename T, int STEP>
__global__ void __launch_bounds__(THREADS) stepping(int n, T* __restrict__ x, Pair p) {
#pragma unroll
  for (int i = 0; i < STEP; ++i) x[i] += p.a * n;
}
}  // namespace ops

int counted(int n) { LAUNCH(n); return ++calls; }

extern "C" void run() {
  const char* text = "plain<<<1, 1>>>(";
  if (text[5] == '<') plain<<<dim3(3, min(4, 5)), THREADS, 16, (cudaStream_t)7>>>(
      counted(9), nullptr);
  else plain<<<1, 1>>>(0, nullptr);
  ops::stepping<float, 4><<<twice(3), dim3(8, 2)>>>(calls, nullptr, {1, 2});
  ops::stepping<long, (3 > 2)><<<1,
      1>>>(5, nullptr, {});
}
"""


@needs_nvcc
def test_both_builds_launch_the_same_kernels_in_the_same_way(tmp_path):
    runtime, headers = tmp_path / "runtime.o", toolkit.home() / "include"
    stand_in = Path(__file__).with_name("runtime.cpp")
    subprocess.run(["g++", "-fPIC", "-I", headers, "-c", stand_in, "-o", runtime], check=True)
    source = Source(tmp_path / "kernels.cu", SOURCE)
    nvcc = [
        str(toolkit.home() / "bin/nvcc"),
        "-isystem",
        str(headers),
        "--compiler-options",
        "-fPIC",
        "-arch=sm_90",
    ]
    link = ["-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs", str(runtime)]
    build = Build([source], ["g++"], nvcc, link, tmp_path, Store(tmp_path, []), precompiles=False)
    told = []
    for objects_of in (build._plainly, build._in_halves):
        build._link(objects_of, path := tmp_path / f"{objects_of.__name__}.so")
        library = ctypes.CDLL(str(path))
        library.run()
        library.told.restype = ctypes.c_char_p
        told.append(re.sub(r"(?m)^\S*(?=_Z\d+plain)", "", library.told().decode()).splitlines())

    assert told[0] == told[1]
    launches = [line.split(maxsplit=1)[1] for line in told[1]]
    assert launches == ["9,1 2,1 0 0 9", "3,4 64,1 16 7 1", "6,1 8,2 0 0 1", "1,1 1,1 0 0 5"]


def test_an_edit_of_a_kernel_s_body_leaves_the_host_s_half_as_it_was():
    edited = SOURCE.replace("scaled(x[n]);", "scaled(x[n]);\n  x[0] = 1;\n")

    before, after = splitting.split(SOURCE), splitting.split(edited)

    assert (before.host == after.host, before.device == after.device) == (True, False)


def test_the_device_s_half_keeps_each_line_s_number():
    def line_in(text):
        return text[: text.index("x[i] += p.a")].count("\n")

    assert line_in(splitting.split(SOURCE).device) == line_in(SOURCE)


@pytest.mark.parametrize(
    "source",
    [
        "#define KERNEL(name) __global__ void name() {}\nKERNEL(k)",
        "__global__ void k(torch::PackedTensorAccessor32<float, 1> x) {}",
        "#ifdef __CUDACC__\nint width() { return 4; }\n#endif",
        "__global__ void k() {\n#if TORCH_VERSION_MINOR > 1\n#endif\n}",
        "__global__ void k() {",
    ],
)
def test_what_would_mean_something_else_is_not_split(source):
    with pytest.raises(splitting.Unsplittable):
        splitting.split(source)


FILE = '''\
N = 4
LATER = """int second() {
  return 2;
}"""
FIRST = f"""
#define SUM(a) \\\\
  (a + 1)
/* two
   lines */
int first() {{
  int n = {N};
  return n;
}}
"""
'''


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_compiler_names_the_lines_of_the_python_strings():
    exec(FILE, names := {})
    source = "\n".join(["int other;", names["FIRST"], names["LATER"]])
    marked = origins.marked(source, {"k.py": FILE})

    numbered = re.sub(r"(return|int n)", r"__LINE__ \1", marked)
    done = subprocess.run(
        ["g++", "-E", "-xc++", "-"], input=numbered, capture_output=True, text=True
    )

    assert re.findall(r"(\d+) (?:return|int n)", done.stdout) == ["11", "12", "3"]
