// Maths functions and division. On NVIDIA each approximation is the bare instruction.

#if PTX

PTX_OPERATION(exp2, "ex2.approx.ftz.f32 %0, %1;")
PTX_OPERATION(log2, "lg2.approx.ftz.f32 %0, %1;")
PTX_OPERATION(reciprocal, "rcp.approx.ftz.f32 %0, %1;")
PTX_OPERATION(reciprocal_square_root, "rsqrt.approx.ftz.f32 %0, %1;")
PTX_OPERATION(square_root, "sqrt.approx.ftz.f32 %0, %1;")
PTX_OPERATION(tanh, "tanh.approx.f32 %0, %1;")
PTX_OPERATION(sine, "sin.approx.ftz.f32 %0, %1;")
PTX_OPERATION(cosine, "cos.approx.ftz.f32 %0, %1;")
PTX_OPERATION(divide_f32, "div.rn.f32 %0, %1, %2;")

#else

OPERATION(exp2) { return as_uint(MATH_F32(exp2)(as_float(a))); }
OPERATION(log2) { return as_uint(MATH_F32(log2)(as_float(a))); }
OPERATION(reciprocal) { return as_uint(1.0f / as_float(a)); }
OPERATION(reciprocal_square_root) { return as_uint(MATH_F32(rsqrt)(as_float(a))); }
OPERATION(square_root) { return as_uint(MATH_F32(sqrt)(as_float(a))); }
OPERATION(tanh) { return as_uint(MATH_F32(tanh)(as_float(a))); }
#if BACKEND_HIP
// HIP's sinf is a polynomial, which leaves the special function unit out.
OPERATION(sine) { return as_uint(__sinf(as_float(a))); }
OPERATION(cosine) { return as_uint(__cosf(as_float(a))); }
#else
OPERATION(sine) { return as_uint(sin(as_float(a))); }
OPERATION(cosine) { return as_uint(cos(as_float(a))); }
#endif
OPERATION(divide_f32) { return as_uint(as_float(a) / as_float(b)); }

#endif

// Extreme exponents send a division down a slow path, which this one avoids.
OPERATION(divide_f32_masked) {
    return operation_divide_f32(context, (a & 0x8fffffffu) | 0x30000000u, (b & 0x8fffffffu) | 0x30000000u, c);
}

// The divisor has any length, and is not zero.
OPERATION(divide_u32) { return a / (b >> (c & 31) | 1); }
