"""Our RMSNorm in bfloat16, beside PyTorch's, torch.compile's and Liger-Kernel's.

pip install liger-kernel && python benchmarks/rms_norm.py [MxN ...]
"""

import os
import statistics
import sys
import time
from functools import partial

os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # so that this process can fork
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
from replay import SHAPES, Replay, compile_ahead, medians, tensor_sets

import kvet_kernels
from kvet_kernels import references

EPS = 1e-6
ROUNDS = 15


def contenders() -> dict:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    torch.compiler.reset()
    return {
        "kvet": kvet_kernels.rms_norm,
        "F.rms_norm": lambda x, w: torch.nn.functional.rms_norm(x, w.shape, w, EPS),
        "torch.compile": torch.compile(references.rms_norm, dynamic=False),
        "Liger": lambda x, w: LigerRMSNormFunction.apply(x, w, EPS, 0.0, "llama", False),
    }


def step(function, x, weight, dy):
    return torch.autograd.grad(function(x, weight), (x, weight), dy)


def trainable(shape: tuple[int, int]) -> list:
    return [(x.requires_grad_(), w.requires_grad_(), dy) for x, w, dy in tensor_sets(*shape)]


def warm(shape: tuple[int, int]) -> None:
    for function in contenders().values():
        step(function, *trainable(shape)[0])


def replays_of(function, sets) -> tuple[Replay, Replay]:
    forward = Replay(lambda x, weight, _: function(x, weight), sets)
    graphs = [(y, *tensors) for y, tensors in zip(forward.results, sets, strict=True)]
    return forward, Replay(lambda y, x, w, dy: torch.autograd.grad(y, (x, w), dy), graphs)


def peak_mebibytes(function, tensors) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = function(*tensors[:2])  # held, as a model would
    torch.autograd.grad(y, tensors[:2], tensors[2])
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def require_right(function, tensors) -> None:
    exact = step(references.rms_norm, *(t.detach().double().requires_grad_() for t in tensors))
    for got, wanted in zip(step(function, *tensors), exact, strict=True):
        assert (got - wanted).norm() < 2**-7 * wanted.norm(), "a gradient is wrong"


def measure(shape: tuple[int, int]) -> tuple[dict, dict]:
    sets, functions, replays = trainable(shape), contenders(), {}
    for function in functions.values():
        require_right(function, sets[0])
    peaks = {name: peak_mebibytes(function, sets[0]) for name, function in functions.items()}
    for name, function in functions.items():
        replays[name, "forward"], replays[name, "backward"] = replays_of(function, sets)
    # Forward must read one tensor and write one, and backward must read two and write one.
    replays["limit", "forward"] = Replay(lambda x, *_: -x.detach(), sets)
    replays["limit", "backward"] = Replay(lambda x, _, dy: x.detach() + dy, sets)
    return medians(replays, ROUNDS), peaks


def host_microseconds(works: dict) -> dict:
    """They take turns, as a host's speed drifts by more than they differ."""
    times = {name: [] for name in works}
    for _ in range(40):
        for name, work in works.items():
            start = time.perf_counter()
            for _ in range(50):
                work()
            times[name].append((time.perf_counter() - start) * 1e6 / 50)
            torch.cuda.synchronize()
    return {name: statistics.median(samples) for name, samples in times.items()}


def main() -> None:
    shapes = [tuple(map(int, shape.split("x"))) for shape in sys.argv[1:]] or SHAPES
    compile_ahead(warm, [*shapes, (1, 4096)])
    torch.cuda.set_stream(torch.cuda.Stream())
    names = list(contenders())
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; forward / backward in us")
    print(f"| M x N | limit | {' | '.join(names)} | speed-up | of limit | peak MiB of each |")
    speedups, ceilings = [], []
    for shape in shapes:
        times, peaks = measure(shape)
        total = {n: times[n, "forward"] + times[n, "backward"] for n in ["limit", *names]}
        best_peer = min(total[name] for name in names[1:])
        speedups.append(best_peer / total["kvet"])
        ceilings.append(best_peer / total["limit"])
        cells = [f"{times[n, 'forward']:.1f} / {times[n, 'backward']:.1f}" for n in total]
        cells += [f"{speedups[-1]:.2f}x", f"{total['limit'] / total['kvet']:.0%}"]
        cells.append(" / ".join(f"{peaks[name]:.1f}" for name in names))
        print(f"| {shape[0]} x {shape[1]} | {' | '.join(cells)} |", flush=True)
    print(f"geometric mean of the speed-ups: {statistics.geometric_mean(speedups):.3f}x")
    print(f"a kernel at the limit would give {statistics.geometric_mean(ceilings):.3f}x")
    print("the host's cost at 1 x 4096, forward / forward and backward, in us")
    x, weight, dy = trainable((1, 4096))[0]
    functions = contenders().items()
    forward = host_microseconds({name: partial(f, x, weight) for name, f in functions})
    both = host_microseconds({name: partial(step, f, x, weight, dy) for name, f in functions})
    for name in names:
        print(f"  {name}: {forward[name]:.0f} / {both[name]:.0f}")


if __name__ == "__main__":
    main()
