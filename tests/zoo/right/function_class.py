"""RMSNorm as a bare autograd.Function that follows strides instead of copying."""

import torch
import triton
import triton.language as tl

STEP = tl.constexpr(1024)


@triton.jit
def fetch(ptr, step, start, width):
    cols = start + tl.arange(0, STEP).to(tl.int64)
    return tl.load(ptr + cols * step, mask=cols < width, other=0.0).to(tl.float32)


@triton.jit
def _forward(x_ptr, w_ptr, y_ptr, rms_ptr, x_row, x_col, w_col, width, eps):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * x_row
    y_ptr += row * width
    total = 0.0
    for start in range(0, width, STEP):
        x = fetch(x_ptr, x_col, start, width)
        total += tl.sum(x * x)
    rms = tl.sqrt(total / width + eps)
    tl.store(rms_ptr + row, rms)
    for start in range(0, width, STEP):
        cols = start + tl.arange(0, STEP)
        y = fetch(x_ptr, x_col, start, width) / rms * fetch(w_ptr, w_col, start, width)
        tl.store(y_ptr + cols, y, mask=cols < width)


@triton.jit
def _backward(
    g_ptr, x_ptr, w_ptr, rms_ptr, dx_ptr, dw_ptr, g_row, g_col, x_row, x_col, w_col, height, width
):
    dw_ptr += tl.program_id(0) * width
    for index in range(tl.program_id(0), height, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        rms = tl.load(rms_ptr + row)
        total = 0.0
        for start in range(0, width, STEP):
            unit = fetch(x_ptr + row * x_row, x_col, start, width) / rms
            g = fetch(g_ptr + row * g_row, g_col, start, width)
            total += tl.sum(g * fetch(w_ptr, w_col, start, width) * unit)
        for start in range(0, width, STEP):
            cols = start + tl.arange(0, STEP)
            unit = fetch(x_ptr + row * x_row, x_col, start, width) / rms
            g = fetch(g_ptr + row * g_row, g_col, start, width)
            dx = (g * fetch(w_ptr, w_col, start, width) - unit * (total / width)) / rms
            tl.store(dx_ptr + row * width + cols, dx, mask=cols < width)
            # Each program has its own row of dw.
            tl.store(dw_ptr + cols, fetch(dw_ptr, 1, start, width) + g * unit, mask=cols < width)
        tl.debug_barrier()


class RMSNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps=1e-6):
        rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
        y, rms = x.new_empty(x.shape), x.new_empty(len(rows), dtype=torch.float32)
        _forward[(len(rows),)](
            rows, weight, y, rms, *rows.stride(), *weight.stride(), len(weight), eps
        )
        ctx.save_for_backward(rows, weight, rms)
        return y

    @staticmethod
    def backward(ctx, grad):
        rows, weight, rms = ctx.saved_tensors
        g = grad.reshape(rows.shape)
        dx, dw = rows.new_empty(grad.shape), rms.new_zeros(min(len(rows), 512), len(weight))
        strides = *g.stride(), *rows.stride(), *weight.stride()
        _backward[(len(dw),)](g, rows, weight, rms, dx, dw, *strides, *rows.shape)
        return dx, dw.sum(0).to(weight.dtype), None
