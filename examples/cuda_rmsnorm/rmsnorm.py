"""An RMSNorm in CUDA C++, registered as an op.

kvet check examples/cuda_rmsnorm/rmsnorm.py:rms_norm --suite deep
"""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

load("cuda_rmsnorm", [str(Path(__file__).with_name("rmsnorm.cu"))], is_python_module=False)


@torch.library.register_fake("cuda_rmsnorm::forward")
def _(x, weight, eps):
    return x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)


@torch.library.register_fake("cuda_rmsnorm::backward")
def _(dy, x, weight, rstd):
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx, dy, _):
    return *torch.ops.cuda_rmsnorm.backward(dy, *ctx.saved_tensors), None


torch.library.register_autograd("cuda_rmsnorm::forward", _gradients, setup_context=_save)


def rms_norm(x, weight, eps=1e-6):
    return torch.ops.cuda_rmsnorm.forward(x, weight, eps)[0]
