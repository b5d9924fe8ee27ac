"""Pays, before a job arrives, for what every first call would pay for."""

import importlib
import os
import pkgutil
import platform
from importlib.metadata import PackageNotFoundError, version

import torch
import triton

from kvet_kernels import references
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.cases import Case, complete
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import MODES
from kvet_schemas.names import FLOAT_DTYPES, DeviceName
from kvet_schemas.requests import Intent
from kvet_workers import sanitizer
from kvet_workers.harness import checking, modes
from kvet_workers.harness.internals import launches
from kvet_workers.harness.internals.stand_in_card import MULTIPROCESSORS
from kvet_workers.harness.subject import Subject
from kvet_workers.harness.trial import Trial
from kvet_workers.protocol import Assignment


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
    """Small checks, whose results do not matter. They start CUDA and Triton's driver, and load
    the PyTorch kernels that every check uses."""
    op = BUILTIN_OPS["rmsnorm"]
    sanitized = sanitizer.ENVIRONMENT.keys() <= os.environ.keys()
    mode = "memcheck" if sanitized else "eager"
    for dtype in ("bfloat16",) if sanitized else FLOAT_DTYPES:
        case = complete(op, Case(shape=[4, 48], dtype=dtype))
        # One dtype is enough for Triton, whose kernels may have to be compiled first.
        entry = op.implementation if dtype == "bfloat16" else op.reference
        assignment = Assignment(
            op=op, entry=str(entry), args={}, intent=Intent(), example=case, seed=0, device=device,
            hang_limit_s=60, long_limit_s=60,
        )  # fmt: skip
        checking.check(Trial(Subject(assignment, None), mode, case), MODES[mode].module)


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
