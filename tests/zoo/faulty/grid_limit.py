"""Rows lie on a grid axis that ends at 65,535."""

import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)


@triton.jit
def kernel(GATE, UP, Y, N):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(1).to(tl.int64) * N + cols
    gate = tl.load(GATE + at, cols < N, other=0.0).to(tl.float32)
    up = tl.load(UP + at, cols < N, other=0.0).to(tl.float32)
    tl.store(Y + at, gate * tl.sigmoid(gate) * up, cols < N)


def swiglu(gate, up):
    M, N, y = gate.shape[:-1].numel(), gate.shape[-1], gate.new_empty(gate.shape)
    kernel[(triton.cdiv(N, BLOCK.value), M)](gate.contiguous(), up.contiguous(), y, N)  # fault
    return y
