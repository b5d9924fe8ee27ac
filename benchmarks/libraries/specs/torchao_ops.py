"""torchao: quantisers, and products of quantised matrices."""

import shared
import torch

FLOAT8 = torch.float8_e4m3fn
BLOCK = 128  # elements that share a scale, along each blocked dimension


def int8_matmul_inputs(draw):
    m, n, k = draw.size("M", min=2), draw.size("N"), draw.size("K")  # it asserts several rows
    a = draw.integers("A", (m, k), low=-128, high=128, dtype=torch.int8)
    b = draw.integers("B", (k, n), low=-128, high=128, dtype=torch.int8)
    columns = n if draw.choice("scale_for_each_column", [True, False]) else 1
    return {
        "A": a,
        "B": b.T.contiguous().T if draw.choice("B_transposed", [True, False]) else b,
        "row_scale": shared.scales(draw, "row_scale", (m,)).to(draw.dtype),
        "col_scale": shared.scales(draw, "col_scale", (columns,)).to(draw.dtype),
    }


def int8_matmul(A, B, row_scale, col_scale):
    return (A.float() @ B.float() * row_scale[:, None] * col_scale).to(row_scale.dtype)


def int4_matmul_inputs(draw):
    m, n = draw.size("M"), draw.size("N")
    group_size, groups = draw.choice("group_size", [128, 64]), draw.size("groups", max=64)
    k = groups * group_size
    # A weight of [N, K] gives them transposed.
    scales = shared.scales(draw, "scales", (n, groups)).to(draw.dtype).T
    zeros = draw.integers("zeros", (n, groups), high=16).to(draw.dtype).T
    if draw.choice("scales_contiguous", [False, True]):
        scales, zeros = scales.contiguous(), zeros.contiguous()
    return {
        "a": draw.tensor("a", (m, k)),
        "b": draw.integers("b", (k // 2, n), high=256, dtype=torch.uint8),
        "scales": scales,
        "zeros": zeros,
        "group_size": group_size,
    }


def int4_matmul(a, b, scales, zeros, group_size):
    """A byte of b holds two rows' weights, the earlier one in its low bits."""
    weights = torch.stack([b & 15, b >> 4], 1).view(-1, group_size, b.shape[1]).to(a.dtype)
    return a @ ((weights - zeros[:, None]) * scales[:, None]).flatten(0, 1)


def float8_matmul_inputs(draw):
    # The library's quantisers make whole blocks only.
    m, n, k = draw.size("M"), draw.size("N_blocks", max=64), draw.size("K_blocks", max=64)
    return {
        "a": draw.tensor("a", (m, k * BLOCK), FLOAT8),
        "a_s": shared.scales(draw, "a_s", (m, k)),
        "b": draw.tensor("b", (n * BLOCK, k * BLOCK), FLOAT8),
        "b_s": shared.scales(draw, "b_s", (n, k)),
    }


def float8_matmul(a, a_s, b, b_s):
    a = a.float() * a_s.repeat_interleave(BLOCK, 1)
    b = b.float() * b_s.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return (a @ b.T).bfloat16()


def _quantised(blocks, dims):
    """A block of zeros stays zero."""
    scale = blocks.float().abs().amax(dims, keepdim=True) / torch.finfo(FLOAT8).max
    scaled = (blocks / scale.where(scale > 0, 1)).clamp(-448, 448)
    return scaled.to(FLOAT8), scale.squeeze(dims)


def quantise_activations_inputs(draw):
    return {"x": draw.tensor("x", (draw.size("tokens"), draw.size("width", multiple_of=BLOCK)))}


def quantise_activations(x):
    y, scale = _quantised(x.unflatten(1, (-1, BLOCK)), (2,))
    return y.reshape(x.shape), scale


def quantise_weights_inputs(draw):
    shape = draw.size("rows", multiple_of=BLOCK), draw.size("columns", multiple_of=BLOCK)
    return {"x": draw.tensor("x", shape)}


def quantise_weights(x):
    y, scale = _quantised(x.unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK)), (1, 3))
    return y.reshape(x.shape), scale
