import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from kvet_kernels import add_rms_norm, rms_norm
from tests.kernels.oracle import assert_rounds_to, exact, make_inputs

EXAMPLES = Path(__file__).parents[2] / "examples" / "pipeline"


@pytest.mark.parametrize(
    ("command", "report"),
    [
        ("train.py", "2 x 1 ranks: loss and gradients match"),
        ("train.py --fsdp", "2 x 2 ranks: loss and gradients match"),
        ("sharded.py", "sequence: output and gradients match"),
    ],
    ids=["pipeline", "pipeline_x_fsdp", "dtensor"],
)
def test_example(command, report):
    script, *options = command.split()
    run = subprocess.run(
        [sys.executable, EXAMPLES / script, *options], capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    assert report in run.stdout


@pytest.fixture
def mesh(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.parametrize("order", [(False, True), (True, False)], ids=["frozen", "trained"])
def test_frozen_and_trained_weights_of_one_shape(mesh, order):
    # DTensor caches output shapes, and dw's depends on whether the weight is frozen.
    x, weight, dy = make_inputs((2, 3, 8 + order[0]))
    _, dx, dw = exact(x, weight, dy)
    for trained in order:
        sharded = distribute_tensor(x, mesh, [Shard(1)]).requires_grad_()
        whole = distribute_tensor(weight, mesh, [Replicate()]).requires_grad_(trained)
        rms_norm(sharded, whole).backward(distribute_tensor(dy, mesh, [Shard(1)]))
        assert_rounds_to(sharded.grad.full_tensor(), dx)
        if trained:
            assert_rounds_to(whole.grad.full_tensor(), dw)


def test_the_residual_sum_keeps_its_rows_sharded(mesh):
    x, weight, dy = make_inputs((2, 3, 8))
    half, incoming = (distribute_tensor(tensor, mesh, [Shard(1)]) for tensor in (x / 2, dy))
    whole = distribute_tensor(weight, mesh, [Replicate()])

    y, total = add_rms_norm(half.requires_grad_(), half.detach(), whole)
    torch.autograd.backward((y, total), (incoming, 0 * incoming))

    assert y.placements == total.placements == half.grad.placements == (Shard(1),)
    assert_rounds_to(half.grad.full_tensor(), exact(x, weight, dy)[1])
