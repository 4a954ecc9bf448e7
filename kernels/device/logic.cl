// Minimum, compare, select and bit operations.

OPERATION(minimum_f32) { return as_uint(MATH_F32(fmin)(as_float(a), as_float(b))); }
OPERATION(maximum_f32) { return as_uint(MATH_F32(fmax)(as_float(a), as_float(b))); }
OPERATION(minimum_i32) { return (u32)min((i32)a, (i32)b); }
OPERATION(maximum_u32) { return max(a, b); }
OPERATION(select_less_i32) { return (i32)a < (i32)b ? c : a; }
OPERATION(select_by_parity) { return ((a < b) ^ (b < c) ^ ((i32)c < (i32)a)) ? b : c; }

OPERATION(majority) { return (a & b) | (c & (a ^ b)); }
OPERATION(shift_left) { return a << (b & 31); }
OPERATION(shift_right_signed) { return (u32)((i32)a >> (b & 31)); }
OPERATION(funnel_shift) { return (u32)(((u64)a << 32 | b) >> (c & 31)); }
OPERATION(count_ones) { return popcount(a); }
OPERATION(leading_zeros) { return clz(a); }

#if PTX
PTX_OPERATION(select_less_f32, "{ .reg .pred p; setp.lt.f32 p, %1, %2; selp.f32 %0, %3, %1, p; }")
PTX_OPERATION(is_less_f32, "set.lt.f32.f32 %0, %1, %2;")
PTX_OPERATION(absolute, "abs.s32 %0, %1;")
PTX_OPERATION(dot_i8, "dp4a.s32.s32 %0, %1, %2, %3;")
#else
OPERATION(select_less_f32) { return as_float(a) < as_float(b) ? c : a; }
OPERATION(absolute) { return (i32)a < 0 ? 0 - a : a; }
#endif

#if BACKEND_HIP
OPERATION(reverse_bits) { return __brev(a); }
OPERATION(permute_bytes) { return __byte_perm(a, b, c & 0x7777); }
#endif
