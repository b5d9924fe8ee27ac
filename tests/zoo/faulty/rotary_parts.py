"""A right rotary embedding in pieces. A program takes a tile of one head's tokens."""

import triton
import triton.language as tl

TOKENS = tl.constexpr(64)
SIZES = ["length", "heads"]


@triton.jit
def own_tokens(length, HALF: tl.constexpr):
    """The sequence, the tokens as a column, and their offsets in cos and sin."""
    tile, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(length, TOKENS)
    tokens = tile % tiles * TOKENS + tl.arange(0, TOKENS)[:, None]
    return tile // tiles, tokens, tokens * HALF + tl.arange(0, HALF)[None, :]


@triton.jit
def turn(X, Y, cos, sin, sequence, tokens, length, heads, HALF: tl.constexpr):
    rows = (sequence * length + tokens) * heads + tl.program_id(1)
    at, inside = rows * 2 * HALF + tl.arange(0, HALF)[None, :], tokens < length
    first = tl.load(X + at, inside, other=0.0).to(tl.float32)
    second = tl.load(X + at + HALF, inside, other=0.0).to(tl.float32)
    tl.store(Y + at, first * cos - second * sin, inside)
    tl.store(Y + at + HALF, first * sin + second * cos, inside)


@triton.jit(do_not_specialize=SIZES)
def rotary_kernel(X, COS, SIN, Y, length, heads, HALF: tl.constexpr):
    sequence, tokens, angles = own_tokens(length, HALF)
    cos = tl.load(COS + angles, tokens < length, other=0.0)
    sin = tl.load(SIN + angles, tokens < length, other=0.0)
    turn(X, Y, cos, sin, sequence, tokens, length, heads, HALF)


def rotate_dense(x, cos, sin, kernel=rotary_kernel):
    (batch, length, heads, size), y = x.shape, x.new_empty(x.shape)
    grid = (batch * triton.cdiv(length, TOKENS.value), heads)
    kernel[grid](x, cos.contiguous(), sin.contiguous(), y, length, heads, size // 2)
    return y
