"""A row's store is masked at the tensor's end, not the row's, so its padding hits the next row."""

import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)


@triton.jit
def kernel(GATE, UP, Y, size, width):
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at = tl.program_id(0).to(tl.int64) * width + columns
        gate = tl.load(GATE + at, columns < width, other=0.0).to(tl.float32)
        up = tl.load(UP + at, columns < width, other=0.0).to(tl.float32)
        tl.store(Y + at, gate * tl.sigmoid(gate) * up, at < size)  # fault


def swiglu(gate, up):
    y, width = gate.new_empty(gate.shape), gate.shape[-1]
    kernel[(y.numel() // width,)](gate.contiguous(), up.contiguous(), y, y.numel(), width)
    return y
