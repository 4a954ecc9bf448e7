// 2^28 u32 values: from cuRAND's XORWOW once its states are initialised, and as plain writes.
#include <curand.h>

#include "timing.cuh"

__global__ void write_quads(uint4 *quads) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, word = index * 0x9e3779b1u;
    quads[index] = {word, word * 3, word * 5, word * 7};
}

int main() {
    const int count = 1 << 28;
    unsigned *values = allocate<unsigned>(count);
    curandGenerator_t generator;
    CHECK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_XORWOW));
    CHECK(curandGenerateSeeds(generator));
    std::printf("xorwow %g\n", count / median_seconds([&] { CHECK(curandGenerate(generator, values, count)); }));
    std::printf("write %g\n", count / median_seconds([&] { write_quads<<<count / 4 / 256, 256>>>((uint4 *)values); }));
}
