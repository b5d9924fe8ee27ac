"""The built-in ops in plain PyTorch, with half-precision inputs computed in float32."""

import torch
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    wide = _widen(x)
    rstd = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (wide * rstd * weight).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    wide = _widen(x)
    centred = wide - wide.mean(-1, keepdim=True)
    y = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps) * weight
    return (y if bias is None else y + bias).to(x.dtype)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(_widen(x), dim=-1).to(x.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    wide = _widen(gate)
    return (wide * torch.sigmoid(wide) * up).to(gate.dtype)


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    total = _widen(x) + residual
    return rms_norm(total, weight, eps).to(x.dtype), total.to(x.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int = -100, reduction: str = "none"
) -> Tensor:
    """The loss of half-precision logits is float32."""
    return torch.nn.functional.cross_entropy(
        _widen(logits), target, ignore_index=ignore_index, reduction=reduction
    )


def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    # The two numbers of a pair are neighbours, or else half a head apart.
    axis, shape = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    first, second = _widen(x).unflatten(-1, shape).unbind(axis)
    cos, sin = cos[: x.shape[1], None], sin[: x.shape[1], None]
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return turned.flatten(-2).to(x.dtype)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    tensor_layout: str = "HND",
) -> Tensor:
    """A causal mask ends at the last key, and a query that sees no key gets zeros."""
    if tensor_layout == "NHD":
        q, k, v = (tensor.transpose(-2, -3) for tensor in (q, k, v))
        return attention(q, k, v, causal, scale).transpose(-2, -3)
    queries, keys = q.shape[-2], k.shape[-2]
    ones = q.new_ones(queries, keys, dtype=torch.bool)
    return _attend(q, k, v, scale, ones.triu(keys - queries + 1) if causal else None)


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    (q_at, q_left), (k_at, k_left) = _padded(cu_seqlens_q), _padded(cu_seqlens_k)
    hidden = k_left[:, None] < (q_left[..., None].clamp(min=1) if causal else 1)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q[q_at], k[k_at], v[k_at]))
    return _attend(q, k, v, scale, hidden[:, None]).transpose(1, 2)[q_left > 0]


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
) -> Tensor:
    k, v = (cache[block_table].flatten(1, 2).transpose(1, 2) for cache in (k_cache, v_cache))
    hidden = torch.arange(k.shape[2], device=k.device) >= seq_lens[:, None, None, None]
    v = v.masked_fill(hidden.mT, 0)  # a slot past the end may hold anything
    return _attend(q[:, :, None], k, v, scale, hidden)[:, :, 0]


def _attend(q: Tensor, k: Tensor, v: Tensor, scale: float | None, hidden: Tensor | None) -> Tensor:
    """On (..., heads, length, size). `hidden` masks pairs of a query and a key."""
    k, v = (_widen(tensor).repeat_interleave(q.shape[-3] // k.shape[-3], -3) for tensor in (k, v))
    scores = _widen(q) @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if hidden is not None:
        scores = scores.masked_fill(hidden, -torch.inf)
    if k.shape[-2]:
        peak = scores.detach().amax(-1, keepdim=True)
        scores = scores - peak.masked_fill(peak == -torch.inf, 0)
    # Dividing last makes backward take sum(output * gradient), and round there as fused kernels do.
    weights = scores.exp()
    total = weights.sum(-1, keepdim=True)
    return (weights @ v / total.masked_fill(total == 0, 1)).to(q.dtype)


def _padded(bounds: Tensor) -> tuple[Tensor, Tensor]:
    """A row of token indices for each sequence, and how many of its tokens are left at each.

    Padding, where none are left, repeats token 0. A loop over sequences is far slower to judge.
    """
    at = bounds[:-1, None] + torch.arange(int(bounds.diff().max()), device=bounds.device)
    left = bounds[1:, None] - at
    return at.where(left > 0, 0), left


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
