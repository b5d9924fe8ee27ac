"""A right rotary embedding in pieces. A row is one head of one token."""

import triton
import triton.language as tl

ROWS = tl.constexpr(128)


@triton.jit
def own_rows(HALF: tl.constexpr):
    """The rows, as a column, and the offsets of their first halves."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return rows, rows * 2 * HALF + tl.arange(0, HALF)[None, :]


@triton.jit
def turn(first, second, COS, SIN, Y, count, length, heads, HALF: tl.constexpr):
    rows, at = own_rows(HALF)
    angles = rows // heads % length * HALF + tl.arange(0, HALF)[None, :]
    cos, sin = tl.load(COS + angles).to(tl.float32), tl.load(SIN + angles).to(tl.float32)
    tl.store(Y + at, first * cos - second * sin, rows < count)
    tl.store(Y + at + HALF, first * sin + second * cos, rows < count)


@triton.jit
def rotary_kernel(X, COS, SIN, Y, count, length, heads, HALF: tl.constexpr):
    rows, at = own_rows(HALF)
    first = tl.load(X + at, rows < count, other=0.0)
    second = tl.load(X + at + HALF, rows < count, other=0.0)
    turn(first, second, COS, SIN, Y, count, length, heads, HALF)


def rotate_dense(x, cos, sin, kernel=rotary_kernel):
    (batch, length, heads, size), y = x.shape, x.new_empty(x.shape)
    count, tables = batch * length * heads, (cos.contiguous(), sin.contiguous())
    grid = (triton.cdiv(count, ROWS.value),)
    kernel[grid](x, *tables, y, count, length, heads, size // 2, num_warps=8)
    return y
