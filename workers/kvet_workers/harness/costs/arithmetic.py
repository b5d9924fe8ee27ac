"""The arithmetic that an op needs, and the most of it that the card can do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kvet_workers.harness.candidate.call import OpFunction
from kvet_workers.harness.trial import Trial

SIDE = 4096


class _Counter(TorchDispatchMode):
    """PyTorch's own hooks into modules, and those hooks do not work with `autograd.grad`."""

    operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.operations += formula(*args, **(kwargs or {}), out_val=result)
        return result


def operations_of(trial: Trial, reference: OpFunction) -> dict[str, int]:
    """By phase. Only products and convolutions count: little else outweighs its bytes."""
    run = trial.prepare()
    # Fused attention computes its scores again in backward, which a kernel need not.
    with sdpa_kernel(SDPBackend.MATH), _Counter() as forward:
        trial.forward(run, reference)
    with _Counter() as backward:
        trial.backward(run)
    return {"forward": forward.operations, "backward": backward.operations}


def large_product(trial: Trial) -> tuple[Callable[[], Any], int]:
    """A call, and the operations in the case's dtype that would take as long."""
    dtype, operations = getattr(torch, trial.case.autocast or trial.case.dtype), 2 * SIDE**3
    if dtype == torch.float32 and trial.assignment.tf32:
        # tf32 runs at half of this rate, and PyTorch's switch for it is the candidate's too.
        dtype, operations = torch.bfloat16, operations // 2
    left, right, result = torch.randn(3, SIDE, SIDE, dtype=dtype, device=trial.device)
    return partial(torch.mm, left, right, out=result), operations
