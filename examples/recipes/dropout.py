"""Dropout that draws its mask again in backward."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["seed"])
def kernel(X, Y, count, p, seed):
    at = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    x = tl.load(X + at, at < count).to(tl.float32)
    tl.store(Y + at, tl.where(tl.rand(seed, at) < p, 0, x / (1 - p)), at < count)


def dropped(x, p, seed):
    y = x.new_empty(x.shape)
    kernel[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), y, x.numel(), p, seed)
    return y


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p):
        ctx.mask = p, int(torch.randint(2**31, ()))
        return dropped(x, *ctx.mask)

    @staticmethod
    def backward(ctx, dy):
        return dropped(dy, *ctx.mask), None


def inputs(draw):
    x = draw.tensor("x", (draw.size("rows"), draw.size("width")))
    return {"x": x, "p": draw.choice("p", [0.5, 0.1])}


def reference(x, p):
    return torch.nn.functional.dropout(x, p)
