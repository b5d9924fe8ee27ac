"""How the ops take DTensors: rows may be sharded, and the weight is whole on every rank."""

from typing import Any

import torch.distributed

from kvet_kernels.ops import backward_op, forward_op

if torch.distributed.is_available():
    from torch.distributed.tensor import Partial, Placement, Replicate, Shard
    from torch.distributed.tensor.experimental import register_sharding

    # The placements of the outputs, then of the inputs.
    Rule = tuple[list[Placement], list[Placement | None]]

    def _row_placements(x: Any) -> list[Placement]:
        return [Replicate(), *(Shard(axis) for axis in range(x.ndim - 1))]

    def _forward_rules(x: Any, weight: Any, eps: float) -> list[Rule]:
        return [([rows, rows], [rows, Replicate(), None]) for rows in _row_placements(x)]

    def _backward_rules(dy: Any, x: Any, weight: Any, rstd: Any, needs_dw: int) -> list[Rule]:
        return [
            ([rows, Partial() if rows.is_shard() else rows], [rows, rows, Replicate(), rows, None])
            for rows in _row_placements(x)
        ]

    register_sharding(forward_op)(_forward_rules)
    register_sharding(backward_op)(_backward_rules)
