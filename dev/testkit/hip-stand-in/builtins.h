// The part of HIP's device language that our kernels use, for g++.
#pragma once

#include "fibres.h"

#define __global__
#define __device__
#define __constant__
#define __launch_bounds__(...)
// A thread runs one group at a time.
#define __shared__ thread_local

extern "C" {
alignas(16) thread_local unsigned char dynamic_local[stand_in::local_memory_bytes];

int printf(const char *, ...);
float fmaf(float, float, float);
double fma(double, double, double);
float logf(float), expf(float), sqrtf(float), sinf(float), cosf(float);
float exp2f(float), log2f(float), tanhf(float), rintf(float), floorf(float), fminf(float, float), fmaxf(float, float);
}

template <class T> static T min(T a, T b) { return b < a ? b : a; }
template <class T> static T max(T a, T b) { return a < b ? b : a; }

static void __syncthreads() { stand_in::yield(); }
static void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
static void __threadfence_system() { __threadfence(); }

#define ATOMIC(name, builtin) \
    template <class T, class U> static T name(T *place, U value) { return builtin(place, value, __ATOMIC_RELAXED); }
ATOMIC(atomicAdd, __atomic_fetch_add)
ATOMIC(atomicOr, __atomic_fetch_or)
ATOMIC(atomicXor, __atomic_fetch_xor)
ATOMIC(atomicExch, __atomic_exchange_n)
#undef ATOMIC

template <class T, class U, class V> static T atomicCAS(T *place, U old, V value) {
    return __sync_val_compare_and_swap(place, old, value);
}

// Fibres switch only at barriers.
template <class T, class U> static T atomicMin(T *place, U value) { return atomicExch(place, min<T>(*place, value)); }
template <class T, class U> static T atomicMax(T *place, U value) { return atomicExch(place, max<T>(*place, value)); }

static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
static int __popc(unsigned x) { return __builtin_popcount(x); }
static int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }

static unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (unsigned bit = 0; bit < 32; bit++) reversed = reversed << 1 | x >> bit & 1;
    return reversed;
}

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned long long bytes = 1ull * high << 32 | low;
    unsigned chosen = 0;
    for (unsigned byte = 0; byte < 4; byte++) chosen |= (bytes >> 8 * (selectors >> 4 * byte & 7) & 0xff) << 8 * byte;
    return chosen;
}

static float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __sinf sinf
#define __cosf cosf
// A long double holds the sum of any f16 product and f16 addend exactly, so this rounds once.
#define __builtin_fmaf16(a, b, c) _Float16((long double)(a) * (long double)(b) + (long double)(c))

namespace stand_in {

using Word = unsigned long long;
typedef long Reply __attribute__((vector_size(16)));
typedef short Bf16s __attribute__((vector_size(8)));
typedef _Float16 F16s __attribute__((vector_size(8)));
typedef signed char Bytes __attribute__((vector_size(4)));
typedef float Floats __attribute__((vector_size(16)));
typedef int Integers __attribute__((vector_size(16)));
typedef double Doubles __attribute__((vector_size(32)));

static unsigned lane() { return scheduler.item % wave_size; }

// Waits for every work-item's value, and gives those of the caller's wave.
template <class T> static const T *gather(T value) {
    // Two sets, so that one barrier is enough.
    static thread_local T values[2][largest_group];
    static thread_local bool sets[largest_group];
    unsigned item = scheduler.item;
    bool set = sets[item] ^= true;
    values[set][item] = value;
    yield();
    return values[set] + item - item % wave_size;
}

// A product of 16 × 16 cells, spread over a wave as AMD documents it. Lane l holds quarter l / 16 of
// row l % 16 of A and of column l % 16 of B, and four cells of that column of D: those of rows
// 4 (l / 16) on, or in f64 those of every fourth row from l / 16.
template <class Tile> static Tile mfma(Tile a, Tile b, Tile d) {
    struct Operands {
        Tile a, b;
    };
    const Operands *wave = gather(Operands{a, b});
    for (unsigned cell = 0; cell < 4; cell++) {
        unsigned row = sizeof d[0] == 8 ? 4 * cell + lane() / 16 : lane() / 16 * 4 + cell;
        for (unsigned quarter = 0; quarter < wave_size; quarter += 16) {
            Tile products = wave[quarter + row].a * wave[quarter + lane() % 16].b;
            d[cell] += products[0] + products[1] + products[2] + products[3];
        }
    }
    if (int(scheduler.unit) == scheduler.launch->bad_matrix_unit && scheduler.item == 0) d[0] = -d[0];
    return d;
}

static Floats widen(F16s x) { return __builtin_convertvector(x, Floats); }
static Floats widen(Bf16s x) { return Floats(__builtin_convertvector(x, Integers) << 16); }
static Integers widen(int x) { return __builtin_convertvector(Bytes(x), Integers); }
static Doubles widen(double x) { return Doubles{x}; }

}  // namespace stand_in

#define STAND_IN_MFMA(a, b, d, ...) stand_in::mfma(stand_in::widen(a), stand_in::widen(b), d)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 STAND_IN_MFMA
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k STAND_IN_MFMA
#define __builtin_amdgcn_mfma_i32_16x16x16i8 STAND_IN_MFMA
#define __builtin_amdgcn_mfma_f64_16x16x4f64 STAND_IN_MFMA

// A lane whose source lies outside the wave keeps its own value.
static unsigned __shfl(unsigned value, unsigned source, unsigned) {
    const unsigned *wave = stand_in::gather(value);
    return source < stand_in::wave_size ? wave[source] : value;
}
#define __shfl_xor(value, mask, width) __shfl(value, stand_in::lane() ^ mask, width)
#define __shfl_down(value, distance, width) __shfl(value, stand_in::lane() + distance, width)
#define __shfl_up(value, distance, width) __shfl(value, stand_in::lane() - distance, width)

static unsigned long long __ballot(bool vote) {
    const bool *wave = stand_in::gather(vote);
    unsigned long long votes = 0;
    for (unsigned lane = 0; lane < stand_in::wave_size; lane++) votes |= 1ull * wave[lane] << lane;
    return votes;
}

// The only register that our kernels read is the one that names the unit.
static unsigned __builtin_amdgcn_s_getreg(unsigned) { return stand_in::scheduler.unit; }

extern "C" stand_in::Reply __ockl_call_host_function(stand_in::Word function, stand_in::Word a, stand_in::Word b,
                                                     stand_in::Word c, stand_in::Word d, stand_in::Word e,
                                                     stand_in::Word f, stand_in::Word g) {
    stand_in::Word in[7] = {a, b, c, d, e, f, g}, out[2] = {};
    ((void (*)(stand_in::Word *, const stand_in::Word *))function)(out, in);
    return stand_in::Reply{long(out[0]), long(out[1])};
}
