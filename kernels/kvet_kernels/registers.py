# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
# mypy: disable-error-code="assignment"
"""Keeps 16-bit values two to a register, where the compiler would give each one of its own.

`zero` is a scalar 0 that the compiler cannot know to be one.
"""

import triton
import triton.language as tl


@triton.jit
def widen_again(narrow, zero):
    """`narrow` as float32, in a way that the compiler cannot tell from an earlier widening."""
    if narrow.dtype.primitive_bitwidth == 16:
        bits = narrow.to(tl.int16, bitcast=True) | zero.to(tl.int16)
        narrow = bits.to(narrow.dtype, bitcast=True)
    return narrow.to(tl.float32)


@triton.jit
def pack(blocks, PIECES: tl.constexpr):
    """As 32-bit words, for a later step of a loop. A thread has no pair in the edges' block."""
    words = ()
    for i in tl.static_range(len(blocks)):
        block = blocks[i]
        if i < PIECES and block.dtype.primitive_bitwidth == 16:
            bits = block.to(tl.uint16, bitcast=True).to(tl.uint32)
            low, high = tl.split(tl.reshape(bits, (block.shape[0], block.shape[1] // 2, 2)))
            words += (low | high << 16,)
        else:
            words += (block.to(tl.float32).to(tl.uint32, bitcast=True),)
    return words


@triton.jit
def unpack(words, dtype: tl.constexpr, PIECES: tl.constexpr):
    blocks = ()
    for i in tl.static_range(len(words)):
        word = words[i]
        if i < PIECES and dtype.primitive_bitwidth == 16:
            halves = tl.join(word.to(tl.uint16), (word >> 16).to(tl.uint16))
            bits = tl.reshape(halves, (word.shape[0], 2 * word.shape[1]))
            blocks += (bits.to(dtype, bitcast=True),)
        else:
            blocks += (word.to(tl.float32, bitcast=True),)
    return blocks
