"""Warps read each other's sums without waiting for them."""

import cuda_parts

SOURCE = r"""
template <bool MAX>
__device__ float over_block(float value) {
  __shared__ float parts[THREADS / 32];
  value = over_warp<MAX>(value);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;  // # fault
  int lane = threadIdx.x % 32;
  return over_warp<MAX>(lane < THREADS / 32 ? parts[lane] : MAX ? -INFINITY : 0.f);
}

__global__ void kernel(const float* x, float* y, int64_t width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float top = -INFINITY, total = 0.f;
  for (int64_t i = threadIdx.x; i < width; i += THREADS) top = fmaxf(top, x[i]);
  top = over_block<true>(top);
  for (int64_t i = threadIdx.x; i < width; i += THREADS) total += expf(x[i] - top);
  total = over_block<false>(total);
  for (int64_t i = threadIdx.x; i < width; i += THREADS) y[i] = expf(x[i] - top) / total;
}

void run(torch::Tensor x, torch::Tensor, torch::Tensor y) {
  kernel<<<x.size(0), THREADS, 0, STREAM>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""

softmax = cuda_parts.softmax_of(SOURCE)
