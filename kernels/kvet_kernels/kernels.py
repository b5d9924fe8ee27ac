# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
"""RMSNorm's Triton kernels.

With r = 1 / sqrt(mean(x^2) + eps) and n = x r:

    y = n w        dx = (dy w - n mean(dy w n)) r        dw = sum over rows of dy n

With a residual R, their x is X + R. Forward then stores it as TOTAL, and backward adds TOTAL's own
gradient to dx. Without one those arguments are None, and their code is not compiled.

Inputs have any strides and outputs are dense. Offsets are int64, sums are float32, and nothing
is atomic, so a call gives the same bits every time. Arguments other than constants have no
annotations, because Triton would read them as types.
"""

import triton
import triton.language as tl


@triton.jit
def _load_narrow(base, rows, cols, row_stride, col_stride, mask):
    offsets = rows[:, None] * row_stride + cols.to(tl.int64)[None, :] * col_stride
    return tl.load(base + offsets, mask=mask, other=0.0)


@triton.jit
def _load_tile(base, rows, cols, row_stride, col_stride, mask):
    return _load_narrow(base, rows, cols, row_stride, col_stride, mask).to(tl.float32)


@triton.jit
def _widen_again(narrow, zero):
    """`narrow` as float32, in a way that the compiler cannot tell from an earlier widening."""
    if narrow.dtype.primitive_bitwidth == 16:
        narrow = (narrow.to(tl.int16, bitcast=True) | zero).to(narrow.dtype, bitcast=True)
    return narrow.to(tl.float32)


@triton.jit
def _load_weight(W, cols, w_stride, N):
    w = tl.load(W + cols.to(tl.int64) * w_stride, mask=cols < N, other=0.0)
    return w.to(tl.float32)[None, :]


@triton.jit
def _add_residual(x, R, TOTAL, rows, cols, row_stride, col_stride, mask):
    """Rounded as TOTAL holds it, since that is all that backward sees."""
    total = x + _load_tile(R, rows, cols, row_stride, col_stride, mask)
    return total.to(TOTAL.dtype.element_ty).to(tl.float32)


@triton.jit
def forward_kernel(
    X, R, W, Y, TOTAL, RSTD, x_row_stride, x_col_stride, r_row_stride, r_col_stride, w_stride,
    M, N, eps, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    """A program holds ROWS whole rows."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    cols = tl.arange(0, COLS)
    mask = (rows < M)[:, None] & (cols < N)[None, :]
    x = _load_tile(X, rows, cols, x_row_stride, x_col_stride, mask)
    if R is not None:
        x = _add_residual(x, R, TOTAL, rows, cols, r_row_stride, r_col_stride, mask)
        tl.store(TOTAL + rows[:, None] * N + cols[None, :], x, mask=mask)
    w = _load_weight(W, cols, w_stride, N)
    rstd = tl.rsqrt(tl.sum(x * x, axis=1) / N + eps)
    tl.store(RSTD + rows, rstd, mask=rows < M)
    tl.store(Y + rows[:, None] * N + cols[None, :], x * rstd[:, None] * w, mask=mask)


@triton.jit
def wide_forward_kernel(
    X, R, W, Y, TOTAL, RSTD, x_row_stride, x_col_stride, r_row_stride, r_col_stride, w_stride,
    N, eps, blocks, COLS: tl.constexpr,
):  # fmt: skip
    """A program passes twice over one row that is too wide for its registers."""
    row = tl.program_id(0).to(tl.int64) + tl.arange(0, 1)
    lanes = tl.arange(0, COLS).to(tl.int64)
    squares = tl.zeros((1, COLS), tl.float32)
    for block in range(blocks):
        cols = lanes + block * tl.full((), COLS, tl.int64)
        mask = (cols < N)[None, :]
        x = _load_tile(X, row, cols, x_row_stride, x_col_stride, mask)
        if R is not None:
            x = _add_residual(x, R, TOTAL, row, cols, r_row_stride, r_col_stride, mask)
        squares += x * x
    rstd = tl.rsqrt(tl.sum(squares, axis=1) / N + eps)
    tl.store(RSTD + row, rstd)
    for block in range(blocks):
        cols = lanes + block * tl.full((), COLS, tl.int64)
        mask = (cols < N)[None, :]
        x = _load_tile(X, row, cols, x_row_stride, x_col_stride, mask)
        if R is not None:
            x = _add_residual(x, R, TOTAL, row, cols, r_row_stride, r_col_stride, mask)
            tl.store(TOTAL + row[:, None] * N + cols[None, :], x, mask=mask)
        y = x * rstd[:, None] * _load_weight(W, cols, w_stride, N)
        tl.store(Y + row[:, None] * N + cols[None, :], y, mask=mask)


@triton.jit
def wide_dot_kernel(
    DY, X, W, DOT, dy_row_stride, dy_col_stride, x_row_stride, x_col_stride, w_stride, N, blocks,
    COLS: tl.constexpr,
):  # fmt: skip
    """sum(dy w x) for one row that `backward_kernel` sees only in pieces."""
    row = tl.program_id(0).to(tl.int64) + tl.arange(0, 1)
    lanes = tl.arange(0, COLS).to(tl.int64)
    products = tl.zeros((1, COLS), tl.float32)
    for block in range(blocks):
        cols = lanes + block * tl.full((), COLS, tl.int64)
        mask = (cols < N)[None, :]
        x = _load_tile(X, row, cols, x_row_stride, x_col_stride, mask)
        dy = _load_tile(DY, row, cols, dy_row_stride, dy_col_stride, mask)
        products += dy * _load_weight(W, cols, w_stride, N) * x
    tl.store(DOT + row, tl.sum(products, axis=1))


@triton.jit
def _store_dx(DX, rows, cols, N, mask, x, dy, w, rstd, dot, dtotal):
    """Gives these rows' terms of dw."""
    normed = x.to(tl.float32) * rstd
    dx = (dy.to(tl.float32) * w - normed * (dot * rstd / N)) * rstd
    if dtotal is not None:
        dx += dtotal.to(tl.float32)
    tl.store(DX + rows[:, None] * N + cols[None, :], dx, mask=mask)
    return dy.to(tl.float32) * normed


@triton.jit(do_not_specialize=["programs", "tiles"])
def backward_kernel(
    DY, DTOTAL, X, W, RSTD, DOT, DX, PARTIAL_DW, dtotal_row_stride, dtotal_col_stride,
    dy_row_stride, dy_col_stride, x_row_stride, x_col_stride, w_stride, M, N, programs, tiles,
    ROWS: tl.constexpr, COLS: tl.constexpr, TAIL: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """`programs` programs share a block of COLS columns, and TAIL more. Each takes `tiles` tiles
    of ROWS rows in turn, and keeps its part of dw in registers."""
    program, cols = tl.program_id(0).to(tl.int64), tl.arange(0, COLS)
    if DOT is not None:  # a row has several blocks
        program, cols = program % programs, program // programs * COLS + cols
    w, dw = _load_weight(W, cols, w_stride, N), tl.zeros((ROWS, COLS), tl.float32)
    if TAIL:
        tail = COLS + tl.arange(0, TAIL)
        tail_w, tail_dw = _load_weight(W, tail, w_stride, N), tl.zeros((ROWS, TAIL), tl.float32)
    for tile in tl.range(0, tiles, num_stages=STAGES):
        rows = (program + tile * programs.to(tl.int64)) * ROWS + tl.arange(0, ROWS)
        mask = (rows < M)[:, None] & (cols < N)[None, :]
        x = _load_narrow(X, rows, cols, x_row_stride, x_col_stride, mask)
        dy = _load_narrow(DY, rows, cols, dy_row_stride, dy_col_stride, mask)
        rstd = tl.load(RSTD + rows[:, None], mask=(rows < M)[:, None], other=0.0)
        if DOT is None:
            dot = tl.sum(dy.to(tl.float32) * x.to(tl.float32) * w, axis=1)[:, None]
        else:
            dot = tl.load(DOT + rows[:, None], mask=(rows < M)[:, None], other=0.0)
        if TAIL:
            tail_mask = (rows < M)[:, None] & (tail < N)[None, :]
            tail_x = _load_tile(X, rows, tail, x_row_stride, x_col_stride, tail_mask)
            tail_dy = _load_tile(DY, rows, tail, dy_row_stride, dy_col_stride, tail_mask)
            dot += tl.sum(tail_dy * tail_x * tail_w, axis=1)[:, None]
        if COLS > 8192:
            # Held as float32 while the row is summed, x and dy would not fit in the registers.
            zero = (programs < 0).to(tl.int16)
            x, dy = _widen_again(x, zero), _widen_again(dy, zero)
        dtotal = None
        if DTOTAL is not None:
            tl.static_assert(not TAIL)
            dtotal = _load_narrow(DTOTAL, rows, cols, dtotal_row_stride, dtotal_col_stride, mask)
        dw += _store_dx(DX, rows, cols, N, mask, x, dy, w, rstd, dot, dtotal)
        if TAIL:
            tail_dw += _store_dx(
                DX, rows, tail, N, tail_mask, tail_x, tail_dy, tail_w, rstd, dot, None
            )
    if PARTIAL_DW is not None:
        tl.store(PARTIAL_DW + program * N + cols, tl.sum(dw, axis=0), mask=cols < N)
        if TAIL:
            tl.store(PARTIAL_DW + program * N + tail, tl.sum(tail_dw, axis=0), mask=tail < N)


@triton.jit(do_not_specialize=["M"])
def column_sum_kernel(PARTIAL, TOTAL, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Adds up to ROWS partial sums in one step, so that all their loads are in flight at once."""
    rows = tl.arange(0, ROWS).to(tl.int64)
    cols = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    partial = _load_tile(PARTIAL, rows, cols, N, 1, (rows < M)[:, None] & (cols < N)[None, :])
    tl.store(TOTAL + cols, tl.sum(partial, axis=0), mask=cols < N)
