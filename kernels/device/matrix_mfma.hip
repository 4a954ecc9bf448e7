// The product on AMD's matrix cores from CDNA 2 on. Each wave takes 32 rows, as two rows of tiles of
// 16 × 16 cells. Both matrices stay in registers, so no instruction waits for memory, and a group
// puts two waves on each SIMD, so one can multiply while the other folds its sums.

#define TILE_COLUMNS (CELLS / 8)
#define VECTOR(type, count) type __attribute__((vector_size(count * sizeof(type))))

#if FORMAT == INT8
typedef VECTOR(i32, 4) Tile;
#elif FORMAT == F64
typedef VECTOR(f64, 4) Tile;
#else
typedef VECTOR(f32, 4) Tile;
#endif
typedef VECTOR(Sum, 4) TileBits;

#define MFMA(name, Operand) \
    __builtin_amdgcn_mfma_##name(__builtin_bit_cast(Operand, a), __builtin_bit_cast(Operand, b), tile, 0, 0, 0)

FUNCTION Tile multiply_slices(Tile tile, u64 a, u64 b) {
#if FORMAT == F16
    typedef VECTOR(_Float16, 4) Operand;
    return MFMA(f32_16x16x16f16, Operand);
#elif FORMAT == BF16
    typedef VECTOR(i16, 4) Operand;
    return MFMA(f32_16x16x16bf16_1k, Operand);
#elif FORMAT == TF32
    typedef VECTOR(f32, 2) Operand;
    return MFMA(f32_16x16x8_xf32, Operand);
#elif FORMAT == E4M3
    return MFMA(f32_16x16x32_fp8_fp8, long);
#elif FORMAT == E5M2
    return MFMA(f32_16x16x32_bf8_bf8, long);
#elif FORMAT == F64
    return MFMA(f64_16x16x4f64, f64);
#elif CDNA >= 3
    return MFMA(i32_16x16x32_i8, long);
#else
    tile = __builtin_amdgcn_mfma_i32_16x16x16i8((i32)a, (i32)b, tile, 0, 0, 0);
    return __builtin_amdgcn_mfma_i32_16x16x16i8((i32)(a >> 32), (i32)(b >> 32), tile, 0, 0, 0);
#endif
}

// A lane holds a quarter of a slice, of one of a tile's sixteen lines.
FUNCTION u64 lane_words(Matrix matrix, u32 first_line, u32 slice) {
    u32 line = first_line + get_local_id(0) % 16, word = get_local_id(0) / 16 % 4;
    return (u64)matrix_word(matrix, line, slice, word + 4) << 32 | matrix_word(matrix, line, slice, word);
}

typedef struct {
    u64 words[TILE_COLUMNS][SLICES];
} Right;

FUNCTION void load_right(Right *right, Matrix matrix) {
    UNROLL for (u32 tile = 0; tile < TILE_COLUMNS; tile++) {
        UNROLL for (u32 slice = 0; slice < SLICES; slice++) right->words[tile][slice] = lane_words(matrix, tile * 16, slice);
    }
}

FUNCTION void multiply(Sum *sums, Matrix left, const Right *right) {
    Tile tiles[2 * TILE_COLUMNS] = {};
    FOR_EACH_PAIR(left_slice, right_slice) {
        UNROLL for (u32 tile = 0; tile < 2 * TILE_COLUMNS; tile++) {
            u64 a = lane_words(left, get_local_id(0) / 64 * 32 + tile / TILE_COLUMNS * 16, left_slice);
            tiles[tile] = multiply_slices(tiles[tile], a, right->words[tile % TILE_COLUMNS][right_slice]);
        }
    }
    UNROLL for (u32 cell = 0; cell < CELLS; cell++) sums[cell] = __builtin_bit_cast(TileBits, tiles[cell / 4])[cell % 4];
}
