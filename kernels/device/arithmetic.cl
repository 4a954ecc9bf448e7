// Chains of dependent multiply-adds that fill every arithmetic pipeline.
//
// The host defines GROUP, PIECES, CHAINS, FOLDS, STEPS, FACTORS and FACTOR_STRIDE, and one of INT,
// F32 and F64. A chain's step is two shears of the point (x, y). They keep its area, so that in
// floating point it circles at full precision, and an error is carried along instead of fading.
//
// Each shear takes a new factor from local memory. With one factor in a register the chains run a
// sixth faster, but leave the chip a sixth short of its power limit.

#if defined(INT)
typedef u32 Number;
FUNCTION Number next_x(Number a, Number x, Number y) { return a * y + x; }
FUNCTION Number next_y(Number a, Number x, Number y) { return (y << 13 | y >> 19) ^ a * x; }
FUNCTION u32 bits(Number x) { return x; }
#elif defined(F32)
typedef f32 Number;
FUNCTION Number next_x(Number a, Number x, Number y) { return fma_f32(a, y, x); }
FUNCTION Number next_y(Number a, Number x, Number y) { return fma_f32(-a, x, y); }
FUNCTION u32 bits(Number x) { return as_uint(x); }
#else
typedef f64 Number;
FUNCTION Number next_x(Number a, Number x, Number y) { return fma_f64(a, y, x); }
FUNCTION Number next_y(Number a, Number x, Number y) { return fma_f64(-a, x, y); }
FUNCTION u32 bits(Number x) { return (u32)as_ulong(x) + 0x9e3779b1u * (u32)(as_ulong(x) >> 32); }
#endif

// Without the rotation two wrong top bits would cancel.
FUNCTION u32 absorb(u32 result, const Number *chains) {
#pragma unroll
    for (u32 c = 0; c < CHAINS; c++) result = result * 0x01000193u + bits(chains[c]);
    return result << 11 | result >> 21;
}

#define RESULTS (PIECES * GROUP)

// `inputs` has rows of RESULTS numbers: each chain's x and then its y.
KERNEL_OF(GROUP) arithmetic(LOAD_PARAMETERS, GLOBAL const Number *RESTRICT all_factors,
                            GLOBAL const Number *RESTRICT inputs,
                            GLOBAL const u32 *RESTRICT expected) {
    SHARED ALIGNED(16) Number factors[FACTORS];
    u32 item = get_local_id(0);
    for (u32 i = item; i < FACTORS; i += GROUP) factors[i] = all_factors[i];
    local_barrier();

    Tally tally = {0};
    for (u32 turn = 0; turn < repetitions * PIECES; turn++) {
        u32 repetition = turn / PIECES, piece = turn % PIECES;
        u32 index = piece * GROUP + item;
        Number x[CHAINS], y[CHAINS];
#pragma unroll
        for (u32 c = 0; c < CHAINS; c++) {
            x[c] = inputs[2 * c * RESULTS + index];
            y[c] = inputs[(2 * c + 1) * RESULTS + index];
        }
        u32 result = 0;
#pragma unroll 1
        for (u32 fold = 0; fold < FOLDS; fold++) {
            LOCAL const Number *a = factors + item * FACTOR_STRIDE + 2 * fold * STEPS;
#pragma unroll
            for (u32 step = 0; step < STEPS; step++) {
                // The chains share a factor: fetching three operands for each would halve the rate.
#pragma unroll
                for (u32 c = 0; c < CHAINS; c++) x[c] = next_x(a[2 * step], x[c], y[c]);
#pragma unroll
                for (u32 c = 0; c < CHAINS; c++) y[c] = next_y(a[2 * step + 1], x[c], y[c]);
            }
            // Rounding can swallow a small error in time, but the result never forgets one.
            result = absorb(absorb(result, x), y);
        }
        check(&tally, repetition, index, expected[index], result);
    }
    file_report(reports, salt, tally);
}
