"""What the examples share: CPU ranks on this machine, and a comparison with one process."""

import os
import tempfile
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor


def run_ranks(function: Callable[[], None], world_size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        # Forked ranks need not import torch again.
        torch.multiprocessing.start_processes(
            _run_rank, (function, world_size, f"{folder}/store"), world_size, start_method="fork"
        )


def assert_matches(actual: Tensor, expected: Tensor, name: str) -> None:
    if isinstance(actual, DTensor):
        actual = actual.full_tensor()
    # Splitting only reorders float32 sums. They run over at most 128 tokens, and their terms may
    # cancel, so the error goes with the tensor's scale rather than each element's.
    allowed = 128 * 2**-24 * expected.abs().max().item()
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=allowed, msg=lambda details: f"{name}: {details}"
    )


def _run_rank(rank: int, function: Callable[[], None], world_size: int, store: str) -> None:
    torch.set_num_threads(1)
    # Every rank makes the same model and data.
    torch.manual_seed(0)
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(minutes=2), world_size=world_size, rank=rank
    )
    function()
    dist.barrier()
    dist.destroy_process_group()
