"""Our two RMSNorm ops in bfloat16, beside PyTorch's, torch.compile's, Liger-Kernel's and quack's.

pip install liger-kernel quack-kernels && python benchmarks/rms_norm.py [MxN ...] [add:MxN ...]
"""

import os
import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that this process can fork
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import torch._inductor.config
from replay import SHAPES, Replay, compile_ahead, medians, tensor_sets

import kvet_kernels
from kvet_kernels import references

EPS = 1e-6
ROUNDS = 15
NAMES = ["kvet", "F.rms_norm", "torch.compile", "Liger", "quack"]
ADD_SHAPES = [(16384, 1024), (16384, 4096), (8192, 5120), (4096, 16384), (2048, 32768)]


class Case(NamedTuple):
    rows: int
    width: int
    adds: bool = False

    def __str__(self) -> str:
        return f"{'add, ' * self.adds}{self.rows} x {self.width}"


def pytorchs(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPS)


def pytorchs_with_sum(x, residual, weight):
    total = x + residual
    return pytorchs(total, weight), total


def contender(name: str, adds: bool):
    """The libraries are imported late, since one that starts CUDA would keep us from forking."""
    if name == "kvet":
        return kvet_kernels.add_rms_norm if adds else kvet_kernels.rms_norm
    if name == "F.rms_norm":
        return pytorchs_with_sum if adds else pytorchs
    if name == "torch.compile":
        # Or it would keep what it chose while other processes were using the card.
        torch._inductor.config.autotune_local_cache = False
        torch.compiler.reset()
        return torch.compile(reference(adds), dynamic=False)
    if name == "Liger":
        from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
        from liger_kernel.ops.rms_norm import LigerRMSNormFunction

        function = LigerFusedAddRMSNormFunction if adds else LigerRMSNormFunction
        return lambda *inputs: function.apply(*inputs, EPS, 0.0, "llama", False)
    from quack import rmsnorm

    if adds:
        return lambda x, r, w: rmsnorm(x, w, residual=r, eps=EPS, prenorm=True)
    return lambda x, w: rmsnorm(x, w, eps=EPS)


def reference(adds: bool):
    return references.add_rms_norm if adds else references.rms_norm


def trainable(case: Case, most: int = 64) -> list[tuple[list, list]]:
    """Sets of inputs, each with the gradients of the outputs."""
    sets = tensor_sets(case.rows, case.width, 1 + case.adds, most)
    return [([t.requires_grad_() for t in (*xs, w)], dys) for xs, w, dys in sets]


def step(function, inputs, gradients):
    return torch.autograd.grad(function(*inputs), inputs, gradients)


def is_right(job: tuple[Case, str]) -> bool:
    """Whether a contender takes the case and gets it right. This also compiles it."""
    case, name = job
    torch.cuda.empty_cache()  # other processes need the memory
    inputs, gradients = trainable(case, 1)[0]
    try:
        results = step(contender(name, case.adds), inputs, gradients)
    except Exception as error:
        print(f"{name} raises on {case}: {str(error).strip().splitlines()[0][:100]}", flush=True)
        return False
    exact = step(reference(case.adds), [t.float() for t in inputs], gradients)
    right = all((a - b).norm() < 2**-7 * b.norm() for a, b in zip(results, exact, strict=True))
    if not right:
        print(f"{name} has a wrong gradient on {case}", flush=True)
    return right


def replays_of(function, sets) -> tuple[Replay, Replay]:
    forward = Replay(lambda inputs, _: function(*inputs), sets)
    graphs = [(y, *tensors) for y, tensors in zip(forward.results, sets, strict=True)]
    return forward, Replay(torch.autograd.grad, graphs)


@torch.no_grad()
def limits(sets) -> tuple[Replay, Replay]:
    """Forward must write a tensor for each that it reads. Backward writes one, and reads x and
    each output's gradient."""
    return (
        Replay(lambda inputs, _: [-x for x in inputs[:-1]], sets),
        Replay(lambda xs, dys: torch.addcmul(xs[0], *dys) if dys[1:] else xs[0] + dys[0], sets),
    )


def peak_mebibytes(function, inputs, gradients) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    outputs = function(*inputs)  # held, as a model would
    torch.autograd.grad(outputs, inputs, gradients)
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def measure(case: Case, names: list[str]) -> tuple[dict, dict]:
    torch.cuda.empty_cache()  # of the last case's graphs
    sets, replays, peaks = trainable(case), {}, {}
    replays["limit", "forward"], replays["limit", "backward"] = limits(sets)
    for name in names:
        function = contender(name, case.adds)
        step(function, *sets[0])
        peaks[name] = peak_mebibytes(function, *sets[0])
        replays[name, "forward"], replays[name, "backward"] = replays_of(function, sets)
    return medians(replays, ROUNDS), peaks


def host_microseconds(works: dict) -> dict:
    """They take turns, as a host's speed drifts by more than they differ."""
    times = {name: [] for name in works}
    for _ in range(20):
        for name, work in works.items():
            start = time.perf_counter()
            for _ in range(30):
                work()
            times[name].append((time.perf_counter() - start) * 1e6 / 30)
            torch.cuda.synchronize()
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_host_costs(case: Case) -> None:
    inputs, gradients = trainable(case, 1)[0]
    functions = {name: contender(name, case.adds) for name in NAMES}.items()
    calls = {name: partial(function, *inputs) for name, function in functions}
    forward = host_microseconds(calls)
    both = host_microseconds({name: partial(step, f, inputs, gradients) for name, f in functions})
    with torch.no_grad():
        inferring = host_microseconds(calls)
    print(f"the host's us at {case}: forward / under no_grad / forward and backward")
    for name in NAMES:
        print(f"  {name}: {forward[name]:.1f} / {inferring[name]:.1f} / {both[name]:.0f}")


def parse(word: str) -> Case:
    rows, width = word.removeprefix("add:").split("x")
    return Case(int(rows), int(width), word.startswith("add:"))


def main() -> None:
    cases = [*map(parse, sys.argv[1:])] or [
        *(Case(*shape) for shape in SHAPES),
        *(Case(*shape, adds=True) for shape in ADD_SHAPES),
    ]
    small = Case(1, 4096)
    jobs = [(case, name) for name in NAMES[::-1] for case in [*cases, small]]
    right = dict(zip(jobs, compile_ahead(is_right, jobs), strict=True))
    assert all(right[case, "kvet"] for case in cases)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print_host_costs(small)
    print("forward / backward in us")
    print(f"| M x N | limit | {' | '.join(NAMES)} | speed-up | of limit | peak MiB of each |")
    speedups = {}
    for case in cases:
        names = [name for name in NAMES if right[case, name]]
        times, peaks = measure(case, names)
        total = {n: times[n, "forward"] + times[n, "backward"] for n in ["limit", *names]}
        speedups[case] = min(total[name] for name in names[1:]) / total["kvet"]
        cells = [
            f"{times[n, 'forward']:.1f} / {times[n, 'backward']:.1f}" if n in total else "fails"
            for n in ["limit", *NAMES]
        ]
        cells += [f"{speedups[case]:.2f}x", f"{total['limit'] / total['kvet']:.1%}"]
        cells.append(" / ".join(f"{peaks[n]:.1f}" if n in peaks else "-" for n in NAMES))
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    for adds, op in enumerate(["rms_norm", "add_rms_norm"]):
        if own := [speedup for case, speedup in speedups.items() if case.adds == adds]:
            print(f"geometric mean of {op}'s speed-ups: {statistics.geometric_mean(own):.3f}x")


if __name__ == "__main__":
    main()
