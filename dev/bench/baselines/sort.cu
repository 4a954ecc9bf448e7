// CUB's merge sort of 2^28 random u32 keys, alone and with u32 values, from one array to another.
#include <cub/device/device_merge_sort.cuh>
#include <curand.h>

#include "timing.cuh"

struct Less {
    __device__ bool operator()(unsigned a, unsigned b) const { return a < b; }
};

int main() {
    const int count = 1 << 28;
    unsigned *keys = allocate<unsigned>(count), *sorted_keys = allocate<unsigned>(count);
    unsigned *values = allocate<unsigned>(count), *sorted_values = allocate<unsigned>(count);
    curandGenerator_t generator;
    CHECK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10));
    CHECK(curandGenerate(generator, keys, count));
    CHECK(curandGenerate(generator, values, count));

    auto report = [&](const char *name, auto sort) {
        size_t bytes = 0;
        CHECK(sort(nullptr, bytes));
        void *temporary = allocate<char>(bytes);
        std::printf("%s %g\n", name, count / median_seconds([&] { CHECK(sort(temporary, bytes)); }));
        CHECK(cudaFree(temporary));
    };
    report("keys", [&](void *temporary, size_t &bytes) {
        return cub::DeviceMergeSort::StableSortKeysCopy(temporary, bytes, keys, sorted_keys, count, Less{});
    });
    // CUB has no StableSortPairsCopy. Its StableSortPairs runs the same kernels as this.
    report("pairs", [&](void *temporary, size_t &bytes) {
        return cub::DeviceMergeSort::SortPairsCopy(temporary, bytes, keys, values, sorted_keys,
                                                   sorted_values, count, Less{});
    });
}
