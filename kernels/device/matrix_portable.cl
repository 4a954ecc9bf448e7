// The f16 or bf16 product on ordinary arithmetic units, for devices with no matrix unit that we
// know. A work-item takes four rows and all four columns.

// The operands are finite.
FUNCTION f32 widen(u32 bits) {
#if FORMAT == BF16
    return as_float(bits << 16);
#else
    return as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
#endif
}

typedef Matrix Right;

FUNCTION void load_right(Right *right, Matrix matrix) { *right = matrix; }

FUNCTION void multiply(Sum *sums, Matrix left, const Right *right) {
    f32 cells[CELLS] = {0};
#pragma unroll 1
    for (u32 element = 0; element < 16; element++) {
        f32 a[4][SLICES], b[4][SLICES];
        UNROLL for (u32 i = 0; i < 4 * SLICES; i++) {
            u32 line = i / SLICES, slice = i % SLICES, shift = element % 2 * 16;
            a[line][slice] = widen(matrix_word(left, get_local_id(0) * 4 + line, slice, element / 2) >> shift);
            b[line][slice] = widen(matrix_word(*right, line, slice, element / 2) >> shift);
        }
        FOR_EACH_PAIR(left_slice, right_slice) {
            UNROLL for (u32 cell = 0; cell < CELLS; cell++) {
                cells[cell] = fma_f32(a[cell / 4][left_slice], b[cell % 4][right_slice], cells[cell]);
            }
        }
    }
    UNROLL for (u32 cell = 0; cell < CELLS; cell++) sums[cell] = as_uint(cells[cell]);
}
