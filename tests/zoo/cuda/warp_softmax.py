"""A warp for each row, as a template in a namespace of no name."""

import cuda_parts

SOURCE = r"""
namespace {
template <typename T, int ROWS>
__global__ void __launch_bounds__(32 * ROWS) kernel(const T* x, T* y, int64_t rows, int64_t width) {
  int64_t row = int64_t(blockIdx.x) * ROWS + threadIdx.y;
  if (row >= rows) return;
  x += row * width, y += row * width;
  float top = -INFINITY, total = 0.f;
  for (int64_t i = threadIdx.x; i < width; i += 32) top = fmaxf(top, x[i]);
  top = over_warp<true>(top);
  for (int64_t i = threadIdx.x; i < width; i += 32) total += expf(x[i] - top);
  total = over_warp<false>(total);
  for (int64_t i = threadIdx.x; i < width; i += 32) y[i] = expf(x[i] - top) / total;
}
}  // namespace

void run(torch::Tensor x, torch::Tensor, torch::Tensor y) {
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "softmax", [&] {
    kernel<scalar_t, 4><<<(x.size(0) + 3) / 4, dim3(32, 4), 0, STREAM>>>(
        x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.size(0), x.size(1));
  });
}
"""

softmax = cuda_parts.softmax_of(SOURCE)
