// Kernels with faults that Triton cannot express. Each runs as one block of 64 threads.

__global__ void reverse_without_barrier(float* out) {
    __shared__ float tile[64];
    tile[threadIdx.x] = threadIdx.x;
    out[threadIdx.x] = tile[63 - threadIdx.x];
}

__global__ void sync_outside_mask(float* out) {
    if (threadIdx.x < 9) {
        __syncwarp(0xff);
    }
    out[threadIdx.x] = 1;
}

__global__ void write_past_end(float* out) {
    out[threadIdx.x + 1] = 1;
}

__global__ void double_in_place(float* out) {
    out[threadIdx.x] *= 2;
}

extern "C" void launch(int which, float* out) {
    void (*kernels[])(float*) = {
        reverse_without_barrier, sync_outside_mask, write_past_end, double_in_place};
    kernels[which]<<<1, 64>>>(out);
}
