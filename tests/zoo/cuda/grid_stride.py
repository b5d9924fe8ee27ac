"""A fixed grid strides over all elements."""

import cuda_parts

SOURCE = r"""
__global__ void kernel(const float* gate, const float* up, float* y, int64_t count) {
  int64_t first = blockIdx.x * int64_t(THREADS) + threadIdx.x;
  for (int64_t i = first; i < count; i += int64_t(gridDim.x) * THREADS)
    y[i] = gated(gate[i], up[i]);
}

void run(torch::Tensor x, torch::Tensor up, torch::Tensor y) {
  kernel<<<min(blocks_for(x.numel()), 1024u), THREADS, 0, STREAM>>>(
      x.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>(), x.numel());
}
"""

swiglu = cuda_parts.swiglu_of(SOURCE)
