"""Host code branches on a tensor's values, which no tracer can follow."""

import torch
from rotary_parts import rotate_dense


@torch.library.custom_op("value_branch::rotate", mutates_args=())
def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    return rotate_dense(x.contiguous(), cos, sin)


@rotate.register_fake
def _(x, cos, sin):
    return x.new_empty(x.shape)


def rotary(x, cos, sin):
    if cos.isnan().any():  # fault
        cos = cos.nan_to_num()
    return rotate(x, cos, sin)
