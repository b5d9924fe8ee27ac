// RMSNorm over the last dimension. Sums are float32, and go in a fixed order.
#include <torch/types.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

namespace {

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int64_t MOST_PARTS = 256;  // of the weight's gradient

__device__ float over_block(float value) {
  __shared__ float parts[WARPS];
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0.f;
  for (int warp = 0; warp < WARPS; ++warp) total += parts[warp];
  return total;
}

template <typename T>
__global__ void forward_kernel(const T* x, const float* w, T* y, float* rstd, int64_t n, float eps) {
  x += blockIdx.x * n, y += blockIdx.x * n;
  float squares = 0.f;
  for (int64_t i = threadIdx.x; i < n; i += THREADS) squares += float(x[i]) * float(x[i]);
  float r = rsqrtf(over_block(squares) / n + eps);
  if (threadIdx.x == 0) rstd[blockIdx.x] = r;
  for (int64_t i = threadIdx.x; i < n; i += THREADS) y[i] = T(float(x[i]) * r * w[i]);
}

template <typename T>
__global__ void dx_kernel(
    const T* dy, const T* x, const float* w, const float* rstd, T* dx, int64_t n) {
  dy += blockIdx.x * n, x += blockIdx.x * n, dx += blockIdx.x * n;
  float r = rstd[blockIdx.x], dot = 0.f;
  for (int64_t i = threadIdx.x; i < n; i += THREADS) dot += float(dy[i]) * w[i] * float(x[i]);
  float slope = over_block(dot) * r / n * r;
  for (int64_t i = threadIdx.x; i < n; i += THREADS) {
    dx[i] = T((float(dy[i]) * w[i] - float(x[i]) * slope) * r);
  }
}

template <typename T>
__global__ void dw_kernel(
    const T* dy, const T* x, const float* rstd, float* parts, int64_t m, int64_t n) {
  int64_t column = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (column >= n) return;
  float total = 0.f;
  for (int64_t row = blockIdx.y; row < m; row += gridDim.y) {
    total += float(dy[row * n + column]) * float(x[row * n + column]) * rstd[row];
  }
  parts[blockIdx.y * n + column] = total;
}

#define FOR_DTYPE_OF(tensor, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, tensor.scalar_type(), "rms_norm", __VA_ARGS__)

std::tuple<at::Tensor, at::Tensor> forward(at::Tensor x, at::Tensor weight, double eps) {
  TORCH_CHECK(x.dim() > 0 && weight.sizes() == x.sizes().slice(x.dim() - 1), "weight must fit x");
  c10::cuda::CUDAGuard on_device(x.device());
  x = x.contiguous(), weight = weight.to(at::kFloat).contiguous();
  auto y = at::empty(x.sizes(), x.options());
  auto rstd = at::empty(x.sizes().slice(0, x.dim() - 1), weight.options());
  if (x.numel() == 0) return {y, rstd.zero_()};
  FOR_DTYPE_OF(x, [&] {
    forward_kernel<scalar_t><<<rstd.numel(), THREADS, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.const_data_ptr<scalar_t>(), weight.const_data_ptr<float>(), y.data_ptr<scalar_t>(),
        rstd.data_ptr<float>(), weight.numel(), eps);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {y, rstd};
}

std::tuple<at::Tensor, at::Tensor> backward(
    at::Tensor dy, at::Tensor x, at::Tensor weight, at::Tensor rstd) {
  c10::cuda::CUDAGuard on_device(x.device());
  dy = dy.contiguous(), x = x.contiguous(), rstd = rstd.contiguous();
  auto w = weight.to(at::kFloat).contiguous(), dx = at::empty(x.sizes(), x.options());
  if (x.numel() == 0) return {dx, at::zeros(weight.sizes(), weight.options())};
  int64_t m = rstd.numel(), n = w.numel();
  auto parts = at::empty({std::min(m, MOST_PARTS), n}, w.options());
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  dim3 columns((n + THREADS - 1) / THREADS, parts.size(0));
  FOR_DTYPE_OF(x, [&] {
    dx_kernel<scalar_t><<<m, THREADS, 0, stream>>>(
        dy.const_data_ptr<scalar_t>(), x.const_data_ptr<scalar_t>(), w.const_data_ptr<float>(),
        rstd.const_data_ptr<float>(), dx.data_ptr<scalar_t>(), n);
    dw_kernel<scalar_t><<<columns, THREADS, 0, stream>>>(
        dy.const_data_ptr<scalar_t>(), x.const_data_ptr<scalar_t>(), rstd.const_data_ptr<float>(),
        parts.data_ptr<float>(), m, n);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {dx, parts.sum(0).to(weight.scalar_type())};
}

}  // namespace

TORCH_LIBRARY(cuda_rmsnorm, library) {
  library.def("forward(Tensor x, Tensor weight, float eps) -> (Tensor, Tensor)");
  library.def("backward(Tensor dy, Tensor x, Tensor weight, Tensor rstd) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(cuda_rmsnorm, CUDA, library) {
  library.impl("forward", &forward);
  library.impl("backward", &backward);
}
