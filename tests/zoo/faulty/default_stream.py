"""Forward launches on the default stream, so a CUDA graph does not capture it."""

import parts
import torch


def forward(x, weight, eps):
    if not x.is_cuda:
        return parts.forward(x, weight, eps)
    M, N = parts.sizes(x)
    x, weight = x.contiguous(), weight.contiguous()
    y, rstd = parts.outputs(x)
    with torch.cuda.stream(torch.cuda.default_stream()):  # fault
        parts.forward_kernel[(M,)](x, weight, y, rstd, N, eps)
    return y, rstd


rms_norm = parts.registered("default_stream", forward)
