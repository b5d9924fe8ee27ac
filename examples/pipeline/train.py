"""One training step of a traced and split transformer, compared with the unsplit model's.

python examples/pipeline/train.py           # two stages
python examples/pipeline/train.py --fsdp    # two stages, each sharded over two ranks
"""

import argparse
import copy

import torch
import torch.distributed as dist
import torch.nn.functional as F
from model import Transformer
from ranks import assert_matches, run_ranks
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import ScheduleGPipe, SplitPoint, build_stage, pipeline

from kvet_kernels.ops import forward_op

STAGES = 2
MICROBATCHES = 2
VOCABULARY = 64


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def step() -> None:
    shards = dist.get_world_size() // STAGES
    mesh = init_device_mesh("cpu", (STAGES, shards), mesh_dim_names=("stage", "data"))
    index, shard = mesh.get_local_rank("stage"), mesh.get_local_rank("data")
    model = Transformer(VOCABULARY)
    tokens, targets = torch.randint(VOCABULARY, (2, 8, 16))

    # Stages share parameters with the model that they came from, so compare with a copy.
    unsplit = copy.deepcopy(model)
    expected_loss = loss_of(unsplit(tokens), targets)
    expected_loss.backward()

    tokens, targets = tokens.chunk(shards)[shard], targets.chunk(shards)[shard]
    microbatch = tokens.chunk(MICROBATCHES)[0]
    pipe = pipeline(model, (microbatch,), split_spec={"blocks.1": SplitPoint.BEGINNING})
    module = pipe.get_stage_module(index)
    graphs = [part.graph for part in module.modules() if hasattr(part, "graph")]
    assert any(node.target == forward_op for graph in graphs for node in graph.nodes)
    if shards > 1:
        fully_shard(module, mesh=mesh["data"])
    stage = build_stage(module, index, pipe.info(), torch.device("cpu"), mesh.get_group("stage"))
    schedule = ScheduleGPipe(stage, MICROBATCHES, loss_fn=loss_of)

    if index == 0:
        schedule.step(tokens)
    else:
        losses: list[Tensor] = []
        schedule.step(target=targets, losses=losses)
        loss = torch.stack(losses).mean().detach() / shards
        dist.all_reduce(loss, group=mesh.get_group("data"))
        assert_matches(loss, expected_loss, "loss")
    for name, parameter in module.named_parameters():
        assert_matches(parameter.grad, unsplit.get_parameter(name).grad, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Check a pipelined step on CPU ranks.")
    parser.add_argument("--fsdp", action="store_true", help="shard each stage over two ranks")
    shards = 2 if parser.parse_args().fsdp else 1
    run_ranks(step, STAGES * shards)
    print(f"{STAGES} x {shards} ranks: loss and gradients match the unsplit model's")
