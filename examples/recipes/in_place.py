"""Writes new rows into their slots of a cache."""

import triton
import triton.language as tl


@triton.jit
def kernel(CACHE, ROWS, SLOTS, slot_stride, column_stride, N):
    row, cols = tl.program_id(0).to(tl.int64), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    at = tl.load(SLOTS + row) * slot_stride + cols.to(tl.int64) * column_stride
    tl.store(CACHE + at, tl.load(ROWS + row * N + cols, cols < N), cols < N)


def write(cache, rows, slots):
    grid = (len(rows), triton.cdiv(rows.shape[1], 1024))
    kernel[grid](cache, rows.contiguous(), slots.contiguous(), *cache.stride(), rows.shape[1])


def inputs(draw):
    count, width = draw.size("rows"), draw.size("width", max=8192)
    room = count + draw.size("free", min=0, max=8)
    return {
        "cache": draw.tensor("cache", (room, width), grad=False),
        "rows": draw.tensor("new", (count, width), grad=False),
        "slots": draw.integers("slots", count, high=room, unique=True),
    }


def reference(cache, rows, slots):
    cache[slots] = rows
