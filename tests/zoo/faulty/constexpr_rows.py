"""The number of elements is a compile-time constant, so each batch size compiles anew."""

import triton
import triton.language as tl

BLOCK = tl.constexpr(4096)


@triton.jit
def kernel(GATE, UP, Y, SIZE: tl.constexpr):  # fault
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(GATE + at, at < SIZE, other=0.0).to(tl.float32)
    up = tl.load(UP + at, at < SIZE, other=0.0).to(tl.float32)
    tl.store(Y + at, gate * tl.sigmoid(gate) * up, at < SIZE)


def swiglu(gate, up):
    y = gate.new_empty(gate.shape)
    kernel[(triton.cdiv(y.numel(), BLOCK.value),)](gate.contiguous(), up.contiguous(), y, y.numel())
    return y
