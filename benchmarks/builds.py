"""The time that a job spends on a small CUDA kernel's build, beside plain `load_inline`.

python benchmarks/builds.py

With no GPU both only compile, and neither links.
"""

import os
import subprocess
import sys
import tempfile
import time

from lab import lab

from kvet_workers import toolkit

KERNEL = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>

__global__ void scale(const float* x, float* y, int64_t count) {
  int64_t i = blockIdx.x * 256L + threadIdx.x;
  if (i < count) y[i] = BODY;
}

torch::Tensor NAME(torch::Tensor x) {
  auto y = torch::empty_like(x);
  scale<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
"""
doubled = load_inline("NAME", "torch::Tensor NAME(torch::Tensor x);", SOURCE, functions="NAME").NAME


def reference(x):
    return 2 * x
'''
PLAIN = """
import sys, time, torch
from torch.utils import cpp_extension

cpp_extension.CUDA_HOME, start = sys.argv[1], time.perf_counter()
try:
    exec(sys.stdin.read())
except RuntimeError as error:
    if torch.cuda.is_available() or "-lc10_cuda" not in str(error):
        raise
print(time.perf_counter() - start)
"""
OP = {"name": "doubled", "inputs": {"x": "M N"}, "reference": "kernel.py:reference"}
STEPS = [
    ("an owner's first kernel", "first", "2 * x[i]"),
    ("a new kernel", "second", "x[i] * 2"),
    ("an edit of its body", "second", "x[i] + x[i]"),
    ("unchanged", "second", "x[i] + x[i]"),
]


def plainly(source: str, folder: str) -> float:
    env = {"TORCH_CUDA_ARCH_LIST": "9.0"} | os.environ | {"TORCH_EXTENSIONS_DIR": folder}
    command = [sys.executable, "-c", PLAIN, str(toolkit.home())]
    done = subprocess.run(
        command, input=source, env=env, stdout=subprocess.PIPE, text=True, check=True
    )
    return float(done.stdout.split()[-1])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, lab(cache_dir=folder) as client:
        print("| | a job's build and load | load_inline |")
        for what, name, body in STEPS:
            source = KERNEL.replace("NAME", name).replace("BODY", body)
            candidate = {"files": {"kernel.py": source}, "entry": "kernel.py:doubled"}
            time.sleep(2)  # in which the lab replaces the last job's process
            job = client.check(
                candidate, op=OP, modes=["eager"], shapes=["4x8"], dtypes=["float32"]
            )
            assert job.verdict == "pass" or "compiles" in (job.reason or ""), job.reason
            seconds = job.time_spent["load"] + job.time_spent.get("build", 0)
            print(f"| {what} | {seconds:.1f} s | {plainly(source, folder):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
