// Conversions between formats, and arithmetic on pairs of 16-bit numbers. In a pair, the first
// operand's result is the low half.

#if PTX

PTX_OPERATION(f32_to_f16_pair, "cvt.rn.f16x2.f32 %0, %2, %1;")
PTX_OPERATION(f32_to_bf16_pair, "cvt.rn.bf16x2.f32 %0, %2, %1;")
PTX_OPERATION(f32_to_bf16, "{ .reg .b16 h; cvt.rn.bf16.f32 h, %1; cvt.u32.u16 %0, h; }")
PTX_OPERATION(f16_to_f32, "{ .reg .b16 h, unused; mov.b32 {h, unused}, %1; cvt.f32.f16 %0, h; }")
PTX_OPERATION(f32_to_i32, "cvt.rzi.s32.f32 %0, %1;")
PTX_OPERATION(f32_to_u32, "cvt.rzi.u32.f32 %0, %1;")
PTX_OPERATION(u32_to_f32_upwards, "cvt.rp.f32.u32 %0, %1;")
#if PTX >= 89
PTX_OPERATION(f32_to_e4m3_pair, "{ .reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, %2, %1; cvt.u32.u16 %0, h; }")
PTX_OPERATION(f32_to_e5m2_pair, "{ .reg .b16 h; cvt.rn.satfinite.e5m2x2.f32 h, %2, %1; cvt.u32.u16 %0, h; }")
PTX_OPERATION(e4m3_to_f16_pair, "{ .reg .b16 h, unused; mov.b32 {h, unused}, %1; cvt.rn.f16x2.e4m3x2 %0, h; }")
#endif

PTX_OPERATION(fma_f16_pair, "fma.rn.f16x2 %0, %1, %2, %3;")
PTX_OPERATION(add_f16_pair, "add.rn.f16x2 %0, %1, %2;")
PTX_OPERATION(multiply_f16_pair, "mul.rn.f16x2 %0, %1, %2;")
PTX_OPERATION(maximum_f16_pair, "max.f16x2 %0, %1, %2;")
PTX_OPERATION(fma_bf16_pair, "fma.rn.bf16x2 %0, %1, %2, %3;")
PTX_OPERATION(maximum_bf16_pair, "max.bf16x2 %0, %1, %2;")
#if PTX >= 90
PTX_OPERATION(add_bf16_pair, "add.rn.bf16x2 %0, %1, %2;")
PTX_OPERATION(multiply_bf16_pair, "mul.rn.bf16x2 %0, %1, %2;")
PTX_OPERATION(less_bf16_pair, "set.lt.u32.bf16x2 %0, %1, %2;")
#endif

#else

#if BACKEND_OPENCL
FUNCTION u32 narrow_f16(f32 x) {
    u16 bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return bits;
}
FUNCTION f32 widen_f16(u16 bits) { return vload_half(0, (half *)&bits); }
OPERATION(f32_to_i32) { return (u32)convert_int_sat(as_float(a)); }
OPERATION(f32_to_u32) { return convert_uint_sat(as_float(a)); }
#else
OPERATION(f32_to_i32) { return (u32)(i32)fminf(fmaxf(as_float(a), -2147483648.0f), 2147483520.0f); }
OPERATION(f32_to_u32) { return (u32)fminf(fmaxf(as_float(a), 0.0f), 4294967040.0f); }
#endif

#if BACKEND_HIP && VENDOR_NVIDIA
FUNCTION u32 narrow_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
FUNCTION f32 widen_f16(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
#elif BACKEND_HIP
FUNCTION u32 narrow_f16(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }
FUNCTION f32 widen_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }

typedef _Float16 Pair __attribute__((vector_size(4)));
FUNCTION Pair as_pair(u32 bits) { return __builtin_bit_cast(Pair, bits); }
OPERATION(add_f16_pair) { return __builtin_bit_cast(u32, as_pair(a) + as_pair(b)); }
OPERATION(multiply_f16_pair) { return __builtin_bit_cast(u32, as_pair(a) * as_pair(b)); }
OPERATION(fma_f16_pair) {
    Pair x = as_pair(a), y = as_pair(b), z = as_pair(c);
    Pair result = {(_Float16)__builtin_fmaf16(x[0], y[0], z[0]), (_Float16)__builtin_fmaf16(x[1], y[1], z[1])};
    return __builtin_bit_cast(u32, result);
}
#endif

OPERATION(f32_to_f16_pair) { return narrow_f16(as_float(a)) | narrow_f16(as_float(b)) << 16; }
OPERATION(f16_to_f32) { return as_uint(widen_f16((u16)a)); }

#if CDNA >= 3
OPERATION(f32_to_e4m3_pair) { return __builtin_amdgcn_cvt_pk_fp8_f32(as_float(a), as_float(b), 0, false) & 0xffff; }
OPERATION(f32_to_e5m2_pair) { return __builtin_amdgcn_cvt_pk_bf8_f32(as_float(a), as_float(b), 0, false) & 0xffff; }
#endif

#endif

OPERATION(i32_to_f32) { return as_uint((f32)(i32)a); }
OPERATION(u32_to_f32) { return as_uint((f32)a); }
OPERATION(i64_to_f32) { return as_uint((f32)((i64)((u64)a << 32 | b) >> (c & 31))); }
OPERATION(round_to_even) { return as_uint(MATH_F32(rint)(as_float(a))); }
OPERATION(round_down) { return as_uint(MATH_F32(floor)(as_float(a))); }
