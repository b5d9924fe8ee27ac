"""RMSNorm for inference: it has no backward."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["n"])
def rms_norm_kernel(out, inp, gain, n, eps, TILE: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    lanes = tl.arange(0, TILE)
    total = tl.zeros([TILE], tl.float32)
    for tile in range(tl.cdiv(n, TILE)):
        i = tile * TILE + lanes
        # Lanes past the end read the last element again, and are dropped.
        v = tl.load(inp + base + tl.minimum(i, n - 1)).to(tl.float32)
        total += tl.where(i < n, v * v, 0.0)
    scale = 1 / tl.sqrt(tl.sum(total) / n + eps)
    for tile in range(tl.cdiv(n, TILE)):
        i = tile * TILE + lanes
        v = tl.load(inp + base + i, i < n).to(tl.float32)
        tl.store(out + base + i, v * (scale * tl.load(gain + i, i < n).to(tl.float32)), i < n)


def rms_norm(x, weight, eps=1e-6):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    if out.numel():
        n = x.shape[-1]
        rms_norm_kernel[(x.numel() // n,)](out, x.contiguous(), weight.contiguous(), n, eps, 1024)
    return out
