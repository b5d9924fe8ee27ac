"""A test of the index lets one more element through."""

import cuda_parts

SOURCE = r"""
__global__ void kernel(const float* gate, const float* up, float* y, int64_t count) {
  int64_t i = blockIdx.x * int64_t(THREADS) + threadIdx.x;
  if (i <= count) y[i] = gated(gate[i], up[i]);  // # fault
}

void run(torch::Tensor x, torch::Tensor up, torch::Tensor y) {
  kernel<<<blocks_for(x.numel()), THREADS, 0, STREAM>>>(
      x.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>(), x.numel());
}
"""

swiglu = cuda_parts.swiglu_of(SOURCE)
