"""RMSNorm as most people first write it: a row is one block, however wide, and warps are tuned.

`time_to_verdict.py` checks it as it is, without its tuning, and with a batch's stride in backward.
"""

import torch
import triton
import triton.language as tl

tuned = triton.autotune([triton.Config({}, num_warps=2**n) for n in range(6)], key=["N"])


@tuned
@triton.jit
def forward_kernel(X, W, Y, RSTD, x_stride, N, eps, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x = tl.load(X + row * x_stride + cols, cols < N, other=0.0).to(tl.float32)
    w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
    rstd = tl.rsqrt(tl.sum(x * x) / N + eps)
    tl.store(RSTD + row, rstd)
    tl.store(Y + row * N + cols, x * rstd * w, cols < N)


@tuned
@triton.jit
def backward_kernel(DY, X, W, RSTD, DX, PARTIAL, x_stride, M, N, BLOCK: tl.constexpr):
    program, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
    dw = tl.zeros([BLOCK], tl.float32)
    for row in range(program, M, tl.num_programs(0)):
        x = tl.load(X + row * x_stride + cols, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
        rstd = tl.load(RSTD + row)
        normed = x * rstd
        dx = (dy * w - normed * (tl.sum(dy * w * normed) / N)) * rstd
        tl.store(DX + row * N + cols, dx, cols < N)
        dw += dy * normed
    tl.store(PARTIAL + program * N + cols, dw, cols < N)


@torch.library.custom_op("one_block::forward", mutates_args=())
def forward(x: torch.Tensor, weight: torch.Tensor, eps: float) -> tuple[torch.Tensor, torch.Tensor]:
    y, rstd = forward_outputs(x, weight, eps)
    M, N = rstd.numel(), len(weight)
    x, weight = x.contiguous(), weight.contiguous()
    forward_kernel[(M,)](x, weight, y, rstd, N, N, eps, BLOCK=triton.next_power_of_2(N))
    return y, rstd


@torch.library.custom_op("one_block::backward", mutates_args=())
def backward(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dy, x, weight = dy.contiguous(), x.contiguous(), weight.contiguous()
    M, N = rstd.numel(), len(weight)
    row_stride = N
    programs = min(M, torch.cuda.get_device_properties(x.device).multi_processor_count)
    dx, partial = x.new_empty(x.shape), rstd.new_empty(programs, N)
    backward_kernel[(programs,)](
        dy, x, weight, rstd, dx, partial, row_stride, M, N, BLOCK=triton.next_power_of_2(N)
    )
    return dx, partial.sum(0).to(weight.dtype)


def forward_outputs(x, weight, eps):
    return x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.mark_non_differentiable(output[1])


forward.register_fake(forward_outputs)
backward.register_fake(
    lambda dy, x, weight, _: (x.new_empty(x.shape), weight.new_empty(len(weight)))
)
forward.register_autograd(
    lambda ctx, dy, _: (*backward(dy, *ctx.saved_tensors), None), setup_context=save
)


def rms_norm(x, weight, eps=1e-6):
    return forward(x, weight, eps)[0]
