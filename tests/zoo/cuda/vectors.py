"""Vectors of 16 bytes, where the addresses allow them."""

import cuda_parts

SOURCE = r"""
__global__ void kernel(const float* gate, const float* up, float* y, int64_t count) {
  int64_t i = blockIdx.x * int64_t(THREADS) + threadIdx.x;
  bool is_aligned = (uintptr_t(gate) | uintptr_t(up) | uintptr_t(y)) % 16 == 0;
  if (4 * i + 4 <= count && is_aligned) {
    float4 g = reinterpret_cast<const float4*>(gate)[i], u = reinterpret_cast<const float4*>(up)[i];
    float4 out{gated(g.x, u.x), gated(g.y, u.y), gated(g.z, u.z), gated(g.w, u.w)};
    reinterpret_cast<float4*>(y)[i] = out;
  } else {
    for (int64_t j = 4 * i; j < count && j < 4 * i + 4; ++j) y[j] = gated(gate[j], up[j]);
  }
}

void run(torch::Tensor x, torch::Tensor up, torch::Tensor y) {
  kernel<<<blocks_for((x.numel() + 3) / 4), THREADS, 0, STREAM>>>(
      x.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>(), x.numel());
}
"""

swiglu = cuda_parts.swiglu_of(SOURCE)
