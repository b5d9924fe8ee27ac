// Stands in for CUPTI and the driver. It tells of launches in the toolkit's own structures.
#include <cuda_runtime_api.h>
#include <cupti.h>

static CUpti_CallbackFunc callback;
static int has_faulted;

static void tell(CUpti_CallbackDomain domain, int number, CUpti_ApiCallbackSite site, void* given, int status) {
  CUpti_CallbackData data{};
  data.callbackSite = site, data.functionParams = given, data.functionReturnValue = &status;
  data.symbolName = "_ZN3ops5scaleIfEEvPT_";
  if (callback) callback(nullptr, domain, number, &data);
}

extern "C" {
// `way`: 0 is the runtime's launch, 1 its Ex, 2 the driver's, and 3 its Ex.
void launch(int way, unsigned blocks, unsigned threads, size_t stream, size_t address, int status, int faults) {
  void* values[] = {&address};
  dim3 grid(blocks), block(threads, 2);
  cudaLaunchConfig_t runtime_sizes{grid, block, 0, cudaStream_t(stream)};
  CUlaunchConfig sizes{blocks, 1, 1, threads, 2, 1, 0, CUstream(stream)};
  cudaLaunchKernel_v7000_params runtime{nullptr, grid, block, values, 0, cudaStream_t(stream)};
  cudaLaunchKernelExC_v11060_params runtime_ex{&runtime_sizes, nullptr, values};
  cuLaunchKernel_params driver{nullptr, blocks, 1, 1, threads, 2, 1, 0, CUstream(stream), values};
  cuLaunchKernelEx_params driver_ex{&sizes, nullptr, values};
  void *outer = way ? (void*)&runtime_ex : &runtime, *inner = way % 2 ? (void*)&driver_ex : &driver;
  if (way < 2) tell(CUPTI_CB_DOMAIN_RUNTIME_API, 1 + way, CUPTI_API_ENTER, outer, 0);
  if (way >= 2 || !status) {
    tell(CUPTI_CB_DOMAIN_DRIVER_API, 1 + way % 2, CUPTI_API_ENTER, inner, 0);
    has_faulted = faults;
    tell(CUPTI_CB_DOMAIN_DRIVER_API, 1 + way % 2, CUPTI_API_EXIT, inner, status);
  }
  if (way < 2) tell(CUPTI_CB_DOMAIN_RUNTIME_API, 1 + way, CUPTI_API_EXIT, outer, status);
  has_faulted = 0;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc given, void*) {
  return callback ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : (callback = given, CUPTI_SUCCESS);
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return callback = nullptr, CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t number, const char** name) {
  const char* names[] = {"cuLaunchKernel", "cuLaunchKernelEx", "cudaLaunchKernel_v7000", "cudaLaunchKernelExC_v11060"};
  if (number > 2) return CUPTI_ERROR_INVALID_PARAMETER;
  return *name = names[2 * (domain == CUPTI_CB_DOMAIN_RUNTIME_API) + number - 1], CUPTI_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus*) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return has_faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }
CUresult cuFuncGetParamInfo(CUfunction, size_t index, size_t* offset, size_t* size) {
  return *offset = 0, *size = 8, index ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
}
