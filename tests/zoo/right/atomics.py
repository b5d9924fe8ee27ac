"""Fused attention whose tiles of keys add to dq with atomics, in whatever order they finish."""

import torch
import triton
import triton.language as tl


@triton.jit
def read(HEAD, tokens, length, D: tl.constexpr):
    at = tokens[:, None] * D + tl.arange(0, D)[None, :]
    return tl.load(HEAD + at, tokens[:, None] < length, other=0.0)


@triton.jit
def dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="tf32x3")


@triton.jit
def masked_scores(q, k, rows, keys, length, causal, scale):
    seen = tl.where(causal != 0, tl.minimum(rows + 1, length), length)
    return tl.where(keys[None, :] < seen[:, None], dot(q, tl.trans(k)) * scale, float("-inf"))


@triton.jit
def forward_kernel(
    Q, K, V, OUT, LSE, length, group, causal, scale, D: tl.constexpr, TILE: tl.constexpr
):
    head = tl.program_id(0).to(tl.int64)
    own, shared = head * length, head // group * length
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)
    q = read(Q + own * D, rows, length, D)
    peak = tl.full([TILE], float("-inf"), tl.float32)
    total, mixed = tl.zeros([TILE], tl.float32), tl.zeros([TILE, D], tl.float32)
    for start in range(0, tl.where(causal != 0, (tl.program_id(1) + 1) * TILE, length), TILE):
        keys = start + tl.arange(0, TILE)
        k, v = read(K + shared * D, keys, length, D), read(V + shared * D, keys, length, D)
        scores = masked_scores(q, k, rows, keys, length, causal, scale)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = mixed * fade[:, None] + dot(weights, v)
        peak = new_peak
    at = (own + rows[:, None]) * D + tl.arange(0, D)[None, :]
    tl.store(OUT + at, mixed / total[:, None], rows[:, None] < length)
    tl.store(LSE + own + rows, peak + tl.log(total), rows < length)


@triton.jit
def backward_kernel(
    Q, K, V, DOUT, LSE, DELTA, DQ, DK, DV, length, group, causal, scale,
    D: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0).to(tl.int64)
    own, shared = head * length, head // group * length
    keys, d = tl.program_id(1) * TILE + tl.arange(0, TILE), tl.arange(0, D)[None, :]
    k, v = read(K + shared * D, keys, length, D), read(V + shared * D, keys, length, D)
    dk, dv = tl.zeros([TILE, D], tl.float32), tl.zeros([TILE, D], tl.float32)
    for start in range(tl.where(causal != 0, tl.program_id(1) * TILE, 0), length, TILE):
        rows = start + tl.arange(0, TILE)
        q, dout = read(Q + own * D, rows, length, D), read(DOUT + own * D, rows, length, D)
        lse = tl.load(LSE + own + rows, rows < length, other=0.0)
        delta = tl.load(DELTA + own + rows, rows < length, other=0.0)
        weights = tl.exp(masked_scores(q, k, rows, keys, length, causal, scale) - lse[:, None])
        dscores = weights * (dot(dout, tl.trans(v)) - delta[:, None])
        dv += dot(tl.trans(weights), dout)
        dk += dot(tl.trans(dscores), q)
        dq = dot(dscores, k) * scale
        tl.atomic_add(DQ + (own + rows[:, None]) * D + d, dq, rows[:, None] < length, sem="relaxed")
    tl.store(DK + (own + keys[:, None]) * D + d, dk * scale, keys[:, None] < length)
    tl.store(DV + (own + keys[:, None]) * D + d, dv, keys[:, None] < length)


def launch(kernel, q, k, *tensors, causal, scale):
    batch, heads, length, D = q.shape
    tile = 64 if D * q.element_size() <= 256 else 32  # for want of shared memory
    group, grid = heads // k.shape[1], (batch * heads, triton.cdiv(length, tile))
    kernel[grid](q, k, *tensors, length, group, int(causal), scale, D, tile, num_stages=1)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, scale):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out, lse = q.new_empty(q.shape), q.new_empty(q.shape[:-1], dtype=torch.float32)
        ctx.options = {"causal": causal, "scale": scale}
        launch(forward_kernel, q, k, v, out, lse, **ctx.options)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, lse = ctx.saved_tensors
        dout = dout.contiguous()
        delta = (out.float() * dout).sum(-1)
        dq, dk, dv = lse.new_zeros(q.shape), lse.new_empty(q.shape), lse.new_empty(q.shape)
        launch(backward_kernel, q, k, v, dout, lse, delta, dq, dk, dv, **ctx.options)
        dk, dv = (each.unflatten(1, (k.shape[1], -1)).sum(2) for each in (dk, dv))
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype), None, None


def attention(q, k, v, is_causal=False, sm_scale=None, tensor_layout="HND"):
    if tensor_layout == "NHD":
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    out = Attention.apply(q, k, v, is_causal, sm_scale or q.shape[-1] ** -0.5)
    return out.transpose(1, 2) if tensor_layout == "NHD" else out
