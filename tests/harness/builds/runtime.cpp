// Stands in for CUDA's runtime, and writes down each launch.
#include <cstdio>
#include <map>
#include <string>
#include <vector>
#include <vector_types.h>

struct Configuration { dim3 grid, block; size_t shared; void* stream; };
static std::vector<Configuration> pushed;
static std::string launches;
static auto& names() { static std::map<const void*, std::string> all; return all; }

extern "C" {
const char* told() { return launches.c_str(); }
void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void**, const char* stub, char* name) { names()[stub] = name; }
int __cudaGetKernel(const void** kernel, const void* stub) { return *kernel = stub, 0; }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  return pushed.push_back({grid, block, shared, stream}), 0;
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  Configuration last = pushed.back();
  pushed.pop_back();
  return *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream, 0;
}
int cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, void* stream) {
  char line[400];
  snprintf(line, sizeof line, "%s %u,%u %u,%u %zu %zu %d\n", names()[kernel].c_str(), grid.x, grid.y,
           block.x, block.y, shared, size_t(stream), *static_cast<int*>(values[0]));
  return launches += line, 0;
}
int __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** values, size_t shared, void* stream) {
  return cudaLaunchKernel(kernel, grid, block, values, shared, stream);
}
}
