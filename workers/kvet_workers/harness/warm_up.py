"""Pays, before a job arrives, for what every first call would pay for."""

import importlib
import os
import pkgutil
import platform
from importlib.metadata import PackageNotFoundError, version

import torch
import triton

import kvet_kernels
from kvet_kernels import references
from kvet_schemas.jobs import Environment
from kvet_schemas.names import DeviceName
from kvet_workers.harness import modes
from kvet_workers.harness.internals import launches
from kvet_workers.harness.internals.observer import Observer
from kvet_workers.harness.internals.stand_in_card import MULTIPROCESSORS
from kvet_workers.harness.oracle import Key, Oracle, Question
from kvet_workers.harness.tensors import copy_of, same_bits


def preload() -> None:
    """For the zygote, whose children inherit it all. It must not start CUDA."""
    for module in pkgutil.iter_modules(modes.__path__, f"{modes.__name__}."):
        importlib.import_module(module.name)
    for name in ("torch._dynamo", "torch._inductor.compile_fx", "torch.export._trace"):
        importlib.import_module(name)
    if torch.distributed.is_available():
        importlib.import_module("torch.distributed.pipelining")
    if not os.environ.get("TRITON_INTERPRET"):
        launches.hash_triton()
    x = torch.empty(2, 4, device="meta", requires_grad=True)
    references.rms_norm(x, x[0])


def warm_up(device: DeviceName) -> None:
    """A small check of our own op. On a GPU it starts CUDA and loads the usual kernels."""
    for dtype in (torch.bfloat16, torch.float16, torch.float32) if device == "cuda" else ():
        inputs = {
            "x": torch.randn(4, 48, dtype=dtype, device=device),
            "weight": torch.randn(48, dtype=dtype, device=device),
        }
        given = [copy_of(tensor) for tensor in inputs.values()]
        # One dtype is enough to start Triton's driver.
        function = kvet_kernels.rms_norm if dtype == torch.bfloat16 else references.rms_norm
        with Observer().watching():
            y = function(given[0], given[1])
        same_bits(given[0], inputs["x"])
        key = Key("output", "output")
        question = Question(
            lambda *tensors: (references.rms_norm(*tensors),),
            inputs, {0: key}, {0: y}, [*inputs], dtype,
        )  # fmt: skip
        Oracle(question).misses({key: y})


def environment(device: DeviceName) -> Environment:
    card, multiprocessors = f"CPU ({platform.machine()})", MULTIPROCESSORS
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if device == "cuda":
        found = torch.cuda.get_device_properties()
        card, multiprocessors, memory = found.name, found.multi_processor_count, found.total_memory
    try:
        own_version = version("kernelvet")
    except PackageNotFoundError:
        own_version = "unknown"
    return Environment(
        device=device,
        card=card,
        memory_bytes=memory,
        multiprocessors=multiprocessors,
        interpreter=device == "cpu",
        torch=torch.__version__,
        triton=triton.__version__,
        python=platform.python_version(),
        kernelvet=own_version,
    )
