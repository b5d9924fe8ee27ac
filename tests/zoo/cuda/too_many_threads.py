"""A block has a thread for each column, however many there are."""

import cuda_parts

SOURCE = r"""
__global__ void kernel(const float* gate, const float* up, float* y, int64_t width) {
  int64_t i = blockIdx.x * width + threadIdx.x;
  y[i] = gated(gate[i], up[i]);
}

void run(torch::Tensor x, torch::Tensor up, torch::Tensor y) {
  kernel<<<x.size(0), x.size(1), 0, STREAM>>>(  // # fault
      x.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
}
"""

swiglu = cuda_parts.swiglu_of(SOURCE)
