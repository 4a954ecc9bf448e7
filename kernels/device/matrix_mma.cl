// The product on NVIDIA's tensor cores from Ampere on, with both matrices in registers. Each warp
// takes 32 rows, as two rows of tiles of 16 × 8 cells. Four neighbouring work-items share a row.

#define TILE_COLUMNS (CELLS / 8)

#if FORMAT == F16
#define MMA "k16.row.col.f32.f16.f16.f32"
#elif FORMAT == BF16
#define MMA "k16.row.col.f32.bf16.bf16.f32"
#elif FORMAT == TF32
#define MMA "k8.row.col.f32.tf32.tf32.f32"
#elif FORMAT == E4M3
#define MMA "k32.row.col.f32.e4m3.e4m3.f32"
#elif FORMAT == E5M2
#define MMA "k32.row.col.f32.e5m2.e5m2.f32"
#elif FORMAT == INT8
#define MMA "k32.row.col.s32.s8.s8.s32"
#endif

FUNCTION void multiply_slices(Sum *d, const u32 *a, const u32 *b) {
#if FORMAT == F64
    u64 upper = (u64)a[2] << 32 | a[0], lower = (u64)a[3] << 32 | a[1], column = (u64)b[1] << 32 | b[0];
#if PTX >= 90
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};\n"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
#endif
        : "+l"(d[0]), "+l"(d[1]), "+l"(d[2]), "+l"(d[3])
        : "l"(upper), "l"(lower), "l"(column));
#else
    asm("mma.sync.aligned.m16n8" MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

typedef struct {
    u32 words[TILE_COLUMNS][SLICES][2];
} Right;

FUNCTION void load_right(Right *right, Matrix matrix) {
    u32 lane = get_local_id(0) % 32;
    UNROLL for (u32 tile = 0; tile < TILE_COLUMNS; tile++) {
        UNROLL for (u32 i = 0; i < 2 * SLICES; i++) {
            right->words[tile][i / 2][i % 2] = matrix_word(matrix, tile * 8 + lane / 4, i / 2, lane % 4 + i % 2 * 4);
        }
    }
}

FUNCTION void multiply(Sum *sums, Matrix left, const Right *right) {
    u32 item = get_local_id(0), row = item / 32 * 32 + item % 32 / 4;
    UNROLL for (u32 cell = 0; cell < CELLS; cell++) sums[cell] = 0;
    FOR_EACH_PAIR(left_slice, right_slice) {
        UNROLL for (u32 tile_row = 0; tile_row < 2; tile_row++) {
            u32 a[4];
            UNROLL for (u32 i = 0; i < 4; i++) {
                a[i] = matrix_word(left, row + tile_row * 16 + i % 2 * 8, left_slice, item % 4 + i / 2 * 4);
            }
            UNROLL for (u32 tile = 0; tile < TILE_COLUMNS; tile++) {
                multiply_slices(sums + 4 * (tile_row * TILE_COLUMNS + tile), a, right->words[tile][right_slice]);
            }
        }
    }
}
