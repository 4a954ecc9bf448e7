// The operations of the integer, f32 and f64 pipelines. The host defines CHAIN_STEPS.
//
// A chain keeps its pipeline busier than single operations can, each of which needs a fold. Its
// step is two shears of a point, which keep its area, so an error is carried along and does not fade.

#if WIDE

OPERATION(fma_f64) { return as_ulong(fma_f64(as_double(a), as_double(b), as_double(c))); }
OPERATION(multiply_f64) { return as_ulong(as_double(a) * as_double(b)); }
OPERATION(add_f64) { return as_ulong(as_double(a) + as_double(b)); }
OPERATION(select_less_f64) { return as_double(a) < as_double(b) ? c : ~c; }
OPERATION(f64_to_f32) { return as_uint((f32)as_double(a)); }
OPERATION(f32_to_f64) { return as_ulong((f64)as_float((u32)(a >> 32))); }

OPERATION(fma_chain_f64) {
    // From 1/2 up to 1.
    f64 factor = as_double((b & 0x000fffffffffffff) | 0x3fe0000000000000);
    f64 x = as_double(a), y = as_double(a ^ (c & 0x801fffffffffffff));
    UNROLL for (u32 step = 0; step < CHAIN_STEPS; step++) {
        x = fma_f64(factor, y, x);
        y = fma_f64(-factor, x, y);
    }
    return as_ulong(y);
}

#else

OPERATION(fma_f32) { return as_uint(fma_f32(as_float(a), as_float(b), as_float(c))); }
OPERATION(multiply_f32) { return as_uint(as_float(a) * as_float(b)); }
OPERATION(add_f32) { return as_uint(as_float(a) + as_float(b)); }

OPERATION(fma_chain_f32) {
    f32 factor = as_float((b & 0x007fffff) | 0x3f000000);
    f32 x = as_float(a), y = as_float(a ^ (c & 0x80ffffff));
    UNROLL for (u32 step = 0; step < CHAIN_STEPS; step++) {
        x = fma_f32(factor, y, x);
        y = fma_f32(-factor, x, y);
    }
    return as_uint(y);
}

FUNCTION u32 fold_u64(u64 wide) { return fold((u32)(wide >> 32), (u32)wide); }

OPERATION(multiply_add) { return a * b + c; }
OPERATION(multiply_high) { return mul_hi(a, b); }
OPERATION(multiply_add_wide) { return fold_u64((u64)((i64)(i32)a * (i32)b) + ((u64)c << 32 | a)); }
OPERATION(add_three) { return a + b - c; }
OPERATION(add_wide) { return fold_u64(((u64)b << 32 | a) + ((u64)a << 32 | c)); }
OPERATION(shift_add) { return (a << 7) + b; }

OPERATION(multiply_chain) {
    UNROLL for (u32 step = 0; step < CHAIN_STEPS; step++) {
        a += b * c;
        c = rotate_left(c, 13) ^ b * a;
    }
    return c;
}

// GPUs compute what a whole wave shares on a datapath of its own.
OPERATION(uniform_datapath) {
    u32 x = scramble(context.uniform), y = x * x + context.uniform;
#if BACKEND_HIP
    u32 bytes = __byte_perm(x, 0, 0x0123);
#else
    u32 bytes = x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
#endif
    u32 chosen = x < y ? bytes : y >> (x & 31);
    return a ^ fold_u64((u64)chosen * y + x) ^ (popcount(y) + clz(x));
}

#endif
