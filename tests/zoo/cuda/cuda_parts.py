"""What the zoo's CUDA kernels share. They compute in float32, on dense rows."""

import torch
from torch.utils.cpp_extension import load_inline

COMMON = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#define STREAM c10::cuda::getCurrentCUDAStream()
constexpr int THREADS = 128;

__device__ float gated(float gate, float up) { return gate / (1.f + expf(-gate)) * up; }

template <bool MAX>
__device__ float over_warp(float value) {
  for (int step = 16; step > 0; step /= 2) {
    float other = __shfl_xor_sync(0xffffffff, value, step);
    value = MAX ? fmaxf(value, other) : value + other;
  }
  return value;
}

static unsigned blocks_for(int64_t count) { return (count + THREADS - 1) / THREADS; }
"""


def _built(source):
    binding = "void run(torch::Tensor x, torch::Tensor other, torch::Tensor y);"
    return load_inline("zoo", binding, [COMMON, source], functions=["run"]).run


def _rows(tensor):
    return tensor.float().reshape(-1, tensor.shape[-1]).contiguous()


def swiglu_of(source, takes_empty=False):
    run = _built(source)

    @torch.no_grad()
    def swiglu(gate, up):
        x = _rows(gate)
        y = x.new_empty(x.shape)
        if takes_empty or y.numel():
            run(x, _rows(up), y)
        return y.view(gate.shape).to(gate.dtype)

    return swiglu


def softmax_of(source):
    call = swiglu_of(source)
    return lambda x: call(x, x)
