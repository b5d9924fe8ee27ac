import torch
from marks import crashes


def _int4_product(scales):
    """A row of ones times weights of 1, and what that should give."""
    from torchao.prototype.hqq.mixed_mm import triton_mixed_mm

    a, b = torch.ones(1, 256).half(), torch.full((128, 256), 0x11, dtype=torch.uint8)
    got = triton_mixed_mm(a, b, scales, torch.zeros_like(scales), 128)
    return got[0], 128 * scales.sum(0)


def int4_matmul_with_contiguous_scales(provoked):
    """A group's offset is multiplied by the stride before it is rounded down."""
    scales = torch.rand(256, 4).half().T
    return _int4_product((scales.contiguous() if provoked else scales.T[:, :2].contiguous().T)[:2])


@crashes
def int4_matmul_with_few_columns(provoked):
    """Scales are loaded for a whole tile of columns. With a wide stride, they are unmapped."""
    from torchao.prototype.hqq.mixed_mm import triton_mixed_mm

    columns, stride = (16, 2**23) if provoked else (256, 2)
    a, b = torch.ones(1, 128).half(), torch.full((64, columns), 0x11, dtype=torch.uint8)
    scales, zeros = torch.empty_strided((2, 1, columns), (1, 0, stride), dtype=torch.float16)
    return triton_mixed_mm(a, b, scales.fill_(1), zeros.zero_(), 128), 128 * scales


def quantise_activations_of_zeros(provoked):
    """A block of zeros, such as a padding token's, is divided by its scale of 0."""
    from torchao.kernel.blockwise_quantization import fp8_blockwise_act_quant

    x = torch.full((1, 128), 0.0 if provoked else 448.0)
    return fp8_blockwise_act_quant(x)[0], x


def quantise_weights_of_zeros(provoked):
    """As above, for a layer that starts at zero."""
    from torchao.kernel.blockwise_quantization import fp8_blockwise_weight_quant

    weight = torch.full((128, 128), 0.0 if provoked else 448.0)
    return fp8_blockwise_weight_quant(weight)[0], weight


def int8_matmul_of_great_depth(provoked):
    """It sums in int32, which holds 2**17 - 1 products of -128 and -128."""
    from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm_cuda

    depth = 2**17 if provoked else 2**17 - 1
    a, scales = torch.full((2, depth), -128, dtype=torch.int8), torch.ones(2)
    return scaled_int8_mm_cuda(a, a.T, scales, scales), torch.full((2, 2), depth * 2.0**14)
