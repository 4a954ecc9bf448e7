// What every baseline shares. A baseline prints one line for each figure: its name and its value.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>

// Every CUDA library's status is zero on success.
#define CHECK(call)                                                 \
    if (int status = (call)) {                                      \
        std::fprintf(stderr, "%s gave %d\n", #call, status);        \
        std::exit(1);                                               \
    } else (void)0

template <class T> T *allocate(size_t count) {
    T *memory;
    CHECK(cudaMalloc(&memory, count * sizeof(T)));
    return memory;
}

// The median of seven runs of `work` by the device's clock, after one to warm up.
template <class Work> double median_seconds(Work work) {
    cudaEvent_t start, end;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&end));
    work();
    float milliseconds[7];
    for (float &sample : milliseconds) {
        CHECK(cudaEventRecord(start));
        work();
        CHECK(cudaGetLastError());
        CHECK(cudaEventRecord(end));
        CHECK(cudaEventSynchronize(end));
        CHECK(cudaEventElapsedTime(&sample, start, end));
    }
    std::sort(milliseconds, milliseconds + 7);
    return milliseconds[3] / 1e3;
}
