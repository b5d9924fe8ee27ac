# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
# mypy: disable-error-code="assignment"
"""RMSNorm's Triton kernels, but for those of `split_kernels`.

With r = 1 / sqrt(mean(x^2) + eps):

    y = x r w        dx = (dy w - x r^2 mean(dy w x)) r        dw = sum over rows of dy x r

With a residual R, their x is X + R. Forward then stores it as TOTAL, and backward adds TOTAL's own
gradient to dx. Without one those arguments are None, and their code is not compiled.

Inputs have any strides and outputs are dense. Offsets are int64, and sums are float32 and go in a
fixed order, so a call gives the same bits every time. Arguments other than constants have no
annotations, because Triton would read them as types.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kvet_kernels.pieces import (
    cut,
    first_rows,
    load,
    load_between,
    load_edges,
    load_weight,
    row_sums,
    store,
)
from kvet_kernels.registers import widen_again


@triton.jit
def _load_input(x_at, r_at, TOTAL, rows, live, pieces, EVICTION: tl.constexpr):
    """A sum is rounded as TOTAL holds it, since that is all that backward sees."""
    x = load(x_at, rows, live, pieces, EVICTION)
    if TOTAL is not None:
        residual, total = load(r_at, rows, live, pieces, EVICTION), ()
        for i in tl.static_range(len(pieces)):
            wide = x[i].to(tl.float32) + residual[i].to(tl.float32)
            total += (wide.to(TOTAL.dtype.element_ty),)
        x = total
    return x


@triton.jit
def _squares(x, PIECES: tl.constexpr):
    return row_sums([block.to(tl.float32) * block.to(tl.float32) for block in x], PIECES)


@triton.jit(do_not_specialize=["M", "phases"])
def forward_kernel(
    X, R, W, Y, TOTAL, RSTD, x_row_stride, x_col_stride, r_row_stride, r_col_stride, w_stride,
    N, eps, phases, M, ROWS: tl.constexpr, COLS: tl.constexpr, PIECES: tl.constexpr,
):  # fmt: skip
    """A program holds ROWS whole rows."""
    program = tl.program_id(0).to(tl.int64)
    rows, pieces = first_rows(program, phases, ROWS), cut(program, phases, N, 0, None, COLS, PIECES)
    x_at, r_at = (X, x_row_stride, x_col_stride), (R, r_row_stride, r_col_stride)
    x = _load_input(x_at, r_at, TOTAL, rows, rows < M, pieces, None)
    coming = load_weight(W, w_stride, pieces[0])
    rstd = tl.rsqrt(_squares(x, PIECES) / N + eps)
    tl.store(RSTD + rows, rstd, mask=rows < M)
    for i in tl.static_range(len(pieces)):
        w = coming
        if i + 1 < len(pieces):  # the compiler moves no load ahead of a store
            coming = load_weight(W, w_stride, pieces[i + 1])
        if TOTAL is not None:
            store(TOTAL, N, rows, rows < M, pieces[i], x[i])
        y = widen_again(x[i], M < 0) * rstd[:, None] * w.to(tl.float32)
        store(Y, N, rows, rows < M, pieces[i], y)


@triton.jit(do_not_specialize=["phases", "blocks"])
def wide_forward_kernel(
    X, R, W, Y, TOTAL, RSTD, x_row_stride, x_col_stride, r_row_stride, r_col_stride, w_stride,
    N, eps, phases, blocks, COLS: tl.constexpr, PIECES: tl.constexpr,
):  # fmt: skip
    """A program passes twice over one row that is too wide for its registers. The second pass goes
    backwards, so that it begins with what is likeliest to be in the cache."""
    program = tl.program_id(0).to(tl.int64)
    row, live = program + tl.arange(0, 1), tl.full((1,), True, tl.int1)
    x_at, r_at = (X, x_row_stride, x_col_stride), (R, r_row_stride, r_col_stride)
    span = tl.full((), COLS * PIECES, tl.int64)
    squares = tl.zeros((1,), tl.float32)
    for block in range(blocks):
        pieces = cut(program, phases, N, block * span, None, COLS, PIECES)
        squares += _squares(_load_input(x_at, r_at, TOTAL, row, live, pieces, "evict_last"), PIECES)
    rstd = tl.rsqrt(squares / N + eps)
    tl.store(RSTD + row, rstd)
    for block in range(blocks):
        pieces = cut(program, phases, N, (blocks - 1 - block) * span, None, COLS, PIECES)
        x = _load_input(x_at, r_at, TOTAL, row, live, pieces, "evict_first")
        w = [load_weight(W, w_stride, piece) for piece in pieces]
        for i in tl.static_range(len(pieces)):
            if TOTAL is not None:
                store(TOTAL, N, row, live, pieces[i], x[i])
            y = x[i].to(tl.float32) * rstd[:, None] * w[i].to(tl.float32)
            store(Y, N, row, live, pieces[i], y)


@triton.jit
def dots_of(x, dy, w, PIECES: tl.constexpr):
    products = ()
    for i in tl.static_range(len(x)):
        products += (dy[i].to(tl.float32) * x[i].to(tl.float32) * w[i].to(tl.float32),)
    return row_sums(products, PIECES)


@triton.jit
def add_to_dw(dw, x, dy, rstd):
    sums = ()
    for i in tl.static_range(len(x)):
        sums += (dw[i] + dy[i].to(tl.float32) * x[i].to(tl.float32) * rstd,)
    return sums


@triton.jit
def store_dx(DX, N, rows, live, pieces, x, dy, dtotal, w, rstd, dot):
    """`dtotal` is a tuple of its tile, or empty. Each `fma` is written out, so that every kernel
    that calls this rounds alike."""
    slope = -dot * rstd / N * rstd
    for i in tl.static_range(len(pieces)):
        dx = tl.fma(x[i].to(tl.float32), slope, dy[i].to(tl.float32) * w[i].to(tl.float32))
        if len(dtotal) == 0:
            dx *= rstd
        else:
            dx = tl.fma(dx, rstd, dtotal[0][i].to(tl.float32))
        store(DX, N, rows, live, pieces[i], dx)


@triton.jit
def store_dw(PARTIAL_DW, N, program, pieces, dw):
    row = program + tl.arange(0, 1)
    for i in tl.static_range(len(pieces)):
        store(PARTIAL_DW, N, row, row >= 0, pieces[i], tl.sum(dw[i], axis=0, keep_dims=True))


@triton.jit(do_not_specialize=["M", "phases", "programs", "tiles"])
def backward_kernel(
    DY, DTOTAL, X, W, RSTD, DX, PARTIAL_DW, dy_row_stride, dy_col_stride, dtotal_row_stride,
    dtotal_col_stride, x_row_stride, x_col_stride, w_stride, M, N, phases, programs, tiles,
    ROWS: tl.constexpr, COLS: tl.constexpr, PIECES: tl.constexpr, STAGES: tl.constexpr,
    OVERLAP: tl.constexpr,
):  # fmt: skip
    """A program takes `tiles` tiles of ROWS whole rows in turn, and keeps its part of dw in
    registers."""
    program = tl.program_id(0).to(tl.int64)
    first = first_rows(program, phases, ROWS)
    pieces = cut(program, phases, N, 0, None, COLS, PIECES)
    inputs = (X, x_row_stride, x_col_stride), (DY, dy_row_stride, dy_col_stride)
    addends = () if DTOTAL is None else ((DTOTAL, dtotal_row_stride, dtotal_col_stride),)
    weight = [load_weight(W, w_stride, piece) for piece in pieces]
    dw = [tl.zeros((ROWS, each.shape[1]), tl.float32) for each in weight]
    edges = load_edges(inputs, first, first < M, pieces, PIECES)
    addends_edges = load_edges(addends, first, first < M, pieces, PIECES)
    for step in tl.range(0, tiles, num_stages=STAGES):
        rows = first + step * programs.to(tl.int64) * ROWS
        x, dy = load_between(edges, inputs, rows, rows < M, pieces, PIECES)
        coming = rows + programs * ROWS
        edges = load_edges(inputs, coming, coming < M, pieces, PIECES)
        rstd = tl.load(RSTD + rows[:, None], mask=(rows < M)[:, None], other=0.0)
        w = weight
        if COLS * PIECES > 8192:  # as float32, these would not all fit in the registers
            w = [widen_again(block, M + step < 0) for block in weight]
        dot = dots_of(x, dy, w, PIECES)[:, None]
        dw = add_to_dw(dw, x, dy, rstd)
        if COLS * PIECES > 8192:
            x = [widen_again(block, M < 0) for block in x]
            dy = [widen_again(block, M < 0) for block in dy]
            w = [widen_again(block, programs + step < 0) for block in weight]
        dtotal = load_between(addends_edges, addends, rows, rows < M, pieces, PIECES)
        addends_edges = load_edges(addends, coming, coming < M, pieces, PIECES)
        store_dx(DX, N, rows, rows < M, pieces, x, dy, dtotal, w, rstd, dot)
    if PARTIAL_DW is not None:
        if OVERLAP:
            gdc_launch_dependents()
        store_dw(PARTIAL_DW, N, program, pieces, dw)


@triton.jit
def sum_columns(PARTIAL, TOTAL, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Adds up to ROWS partial sums in one step, so that all their loads are in flight at once."""
    rows = tl.arange(0, ROWS).to(tl.int64)
    cols = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    mask = (rows < M)[:, None] & (cols < N)[None, :]
    partial = tl.load(PARTIAL + rows[:, None] * N + cols[None, :], mask=mask, other=0.0)
    tl.store(TOTAL + cols, tl.sum(partial, axis=0), mask=cols < N)


@triton.jit(do_not_specialize=["M"])
def column_sum_kernel(
    PARTIAL, TOTAL, M, N, ROWS: tl.constexpr, COLS: tl.constexpr, OVERLAP: tl.constexpr
):
    """With OVERLAP, this starts before the last kernel has ended, and waits for it here."""
    if OVERLAP:
        gdc_wait()
    sum_columns(PARTIAL, TOTAL, M, N, ROWS, COLS)
