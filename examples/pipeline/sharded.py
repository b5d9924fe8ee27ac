"""RMSNorm on DTensors sharded on batch or sequence, compared with whole tensors.

python examples/pipeline/sharded.py
"""

import torch
import torch.distributed as dist
from ranks import assert_matches, run_ranks
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from kvet_kernels import rms_norm

RANKS = 2


def compare(shape: tuple[int, ...], rows: Shard) -> None:
    mesh = init_device_mesh("cpu", (RANKS,))
    x = torch.randn(shape, requires_grad=True)
    weight = torch.randn(shape[-1], requires_grad=True)
    dy = torch.randn(shape)
    y = rms_norm(x, weight)
    y.backward(dy)

    sharded_x = distribute_tensor(x, mesh, [rows])
    whole_weight = distribute_tensor(weight, mesh, [Replicate()])
    sharded_y = rms_norm(sharded_x, whole_weight)
    sharded_y.backward(distribute_tensor(dy, mesh, [rows]))

    # Rows stay where they are; only the weight's gradient needs a sum over ranks.
    assert sharded_y.placements == sharded_x.grad.placements == (rows,)
    assert_matches(sharded_y, y, "y")
    assert_matches(sharded_x.grad, x.grad, "dx")
    assert_matches(whole_weight.grad, weight.grad, "dw")


def compare_all() -> None:
    for axis, name in enumerate(["batch", "sequence"]):
        compare((4, 6, 32), Shard(axis))
        # Shards need not be equal.
        compare((3, 5, 32), Shard(axis))
        if dist.get_rank() == 0:
            print(f"{name}: output and gradients match the whole tensors'", flush=True)


if __name__ == "__main__":
    run_ranks(compare_all, RANKS)
