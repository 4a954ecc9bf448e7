// cuBLAS products of 8192 × 8192 random matrices, each after a second of the same work to heat the card.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <chrono>

#include "timing.cuh"

const int side = 8192;

template <class T> __global__ void randomise(T *numbers, unsigned key) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x, bits = (index ^ key) * 0x9e3779b1u;
    numbers[index] = T(int((bits ^ bits >> 15) * 0x85ebca6bu) * 0x1p-31f);
}

template <class T> T *random_matrix(unsigned key) {
    T *matrix = allocate<T>(side * side);
    randomise<<<side * side / 256, 256>>>(matrix, key);
    return matrix;
}

template <class Work> double rate_when_hot(Work multiply) {
    median_seconds(multiply);
    auto warm = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    while (std::chrono::steady_clock::now() < warm) median_seconds(multiply);
    return 2.0 * side * side * side / median_seconds(multiply);
}

template <class T> double operations_per_second(cublasHandle_t cublas, cudaDataType type) {
    T *a = random_matrix<T>(0), *b = random_matrix<T>(0x5bd1e995), *c = allocate<T>(side * side);
    const float one = 1, zero = 0;
    // In f32 this is SGEMM: the compute type forbids TF32.
    return rate_when_hot([&] {
        CHECK(cublasGemmEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, a, type, side, b, type, side,
                           &zero, c, type, side, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    });
}

// E4M3 to bf16, in cuBLASLt's fastest mode, which leaves the whole sum to the tensor cores as we do.
double fp8_operations_per_second() {
    auto *a = random_matrix<__nv_fp8_e4m3>(0), *b = random_matrix<__nv_fp8_e4m3>(0x5bd1e995);
    auto *c = allocate<__nv_bfloat16>(side * side);
    const size_t workspace_bytes = 32 << 20;
    char *workspace = allocate<char>(workspace_bytes);
    const cublasOperation_t transpose = CUBLAS_OP_T;
    const int8_t fast = 1;
    const float one = 1, zero = 0;
    cublasLtHandle_t library;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t operand, result;
    CHECK(cublasLtCreate(&library));
    CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose));
    CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast));
    CHECK(cublasLtMatrixLayoutCreate(&operand, CUDA_R_8F_E4M3, side, side, side));
    CHECK(cublasLtMatrixLayoutCreate(&result, CUDA_R_16BF, side, side, side));
    return rate_when_hot([&] {
        CHECK(cublasLtMatmul(library, product, &one, a, operand, b, operand, &zero, c, result, c, result, nullptr,
                             workspace, workspace_bytes, 0));
    });
}

int main() {
    cublasHandle_t cublas;
    CHECK(cublasCreate(&cublas));
    std::printf("f32 %g\n", operations_per_second<float>(cublas, CUDA_R_32F));
    std::printf("bf16 %g\n", operations_per_second<__nv_bfloat16>(cublas, CUDA_R_16BF));
    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, 0));
    if (device.major * 10 + device.minor >= 89) std::printf("fp8 %g\n", fp8_operations_per_second());
}
