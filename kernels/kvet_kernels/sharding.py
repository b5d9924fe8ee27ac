"""How the ops take DTensors: rows may be sharded, and the weight is whole on every rank."""

from typing import Any

import torch.distributed

from kvet_kernels import ops, residual_ops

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

    def _add_forward_rules(x: Any, residual: Any, weight: Any, eps: float) -> list[Rule]:
        return [([rows] * 3, [rows, rows, Replicate(), None]) for rows in _row_placements(x)]

    def _add_backward_rules(dtotal: Any, *others: Any) -> list[Rule]:
        return [(made, [taken[0], *taken]) for made, taken in _backward_rules(*others)]

    register_sharding(ops.forward_op)(_forward_rules)
    register_sharding(ops.backward_op)(_backward_rules)
    register_sharding(residual_ops.forward_op)(_add_forward_rules)
    register_sharding(residual_ops.backward_op)(_add_backward_rules)
