// The card's own copy bandwidth, and cudaMemcpy to and from pinned host memory.
#include "timing.cuh"

__global__ void fill_quads(uint4 *quads) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, word = index * 0x9e3779b1u;
    quads[index] = {word, word * 3, word * 5, word * 7};
}

__global__ void copy_quads(uint4 *to, const uint4 *from) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    to[index] = from[index];
}

int main() {
    const size_t quads = 1 << 28, bytes = quads * sizeof(uint4);
    uint4 *from = allocate<uint4>(quads), *to = allocate<uint4>(quads);
    fill_quads<<<quads / 256, 256>>>(from);
    // Which of the two is faster depends on the card, and the baseline is the faster.
    double by_runtime = median_seconds([&] { CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice)); });
    double by_kernel = median_seconds([&] { copy_quads<<<quads / 256, 256>>>(to, from); });
    std::printf("copy %g\n", 2 * bytes / std::min(by_runtime, by_kernel));

    const size_t size = 256 << 20;
    void *host;
    CHECK(cudaMallocHost(&host, size));
    double down = median_seconds([&] { CHECK(cudaMemcpy(host, from, size, cudaMemcpyDeviceToHost)); });
    double up = median_seconds([&] { CHECK(cudaMemcpy(to, host, size, cudaMemcpyHostToDevice)); });
    std::printf("download %g\nupload %g\n", size / down, size / up);
}
