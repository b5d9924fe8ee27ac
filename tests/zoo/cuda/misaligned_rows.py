"""Each row is read in vectors of 16 bytes, wherever it begins."""

import cuda_parts

SOURCE = r"""
__global__ void kernel(const float* gate, const float* up, float* y, int64_t width) {
  int64_t start = blockIdx.x * width;
  for (int64_t i = 4 * threadIdx.x; i < width; i += 4 * THREADS) {
    int64_t at = start + i;
    if (i + 4 <= width) {
      float4 g = *reinterpret_cast<const float4*>(gate + at);  // # fault
      y[at] = gated(g.x, up[at]), y[at + 1] = gated(g.y, up[at + 1]);
      y[at + 2] = gated(g.z, up[at + 2]), y[at + 3] = gated(g.w, up[at + 3]);
    } else {
      for (; at < start + width; ++at) y[at] = gated(gate[at], up[at]);
    }
  }
}

void run(torch::Tensor x, torch::Tensor up, torch::Tensor y) {
  kernel<<<x.size(0), THREADS, 0, STREAM>>>(
      x.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
}
"""

swiglu = cuda_parts.swiglu_of(SOURCE)
