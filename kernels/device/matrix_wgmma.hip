// The product on Hopper's tensor cores, which reach their full rate only through wgmma. Each
// warpgroup takes 64 rows from its registers, and all columns from local memory. While one
// warpgroup folds its sums and draws new rows, the others keep the tensor cores busy.

// With 256, the registers would not suffice for three warpgroups.
#define COLUMNS 240

#if FORMAT == F16
#define WGMMA "k16.f32.f16.f16"
#define OPTIONS ", 1, 1, 0;"
#elif FORMAT == BF16
#define WGMMA "k16.f32.bf16.bf16"
#define OPTIONS ", 1, 1, 0;"
#elif FORMAT == TF32
#define WGMMA "k8.f32.tf32.tf32"
#define OPTIONS ", 1, 1;"
#elif FORMAT == E4M3
#define WGMMA "k32.f32.e4m3.e4m3"
#define OPTIONS ", 1, 1;"
#elif FORMAT == E5M2
#define WGMMA "k32.f32.e5m2.e5m2"
#define OPTIONS ", 1, 1;"
#else
#define WGMMA "k32.s32.s8.s8"
#define OPTIONS ";"
#endif

#define SUMS_4(use, d) use((d)[0]), use((d)[1]), use((d)[2]), use((d)[3])
#define SUMS_20(use, d) SUMS_4(use, d), SUMS_4(use, d + 4), SUMS_4(use, d + 8), SUMS_4(use, d + 12), SUMS_4(use, d + 16)
#define SUMS_60(use, d) SUMS_20(use, d), SUMS_20(use, d + 20), SUMS_20(use, d + 40)
#define SUMS(use, d) SUMS_60(use, d), SUMS_60(use, d + 60)
#define FIVE(tens, a, b, c, d, e) "%" #tens #a ", %" #tens #b ", %" #tens #c ", %" #tens #d ", %" #tens #e
#define TEN(tens) FIVE(tens, 0, 1, 2, 3, 4) ", " FIVE(tens, 5, 6, 7, 8, 9)
#define FORTY(a, b, c, d) TEN(a) ", " TEN(b) ", " TEN(c) ", " TEN(d)

// `use` is the constraint on the sums, and `accumulate` is "0" to overwrite them.
#define MULTIPLY_SLICES(use, sums, a, b, accumulate)                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n240" WGMMA                                   \
                 " {" FORTY(, 1, 2, 3) ", " FORTY(4, 5, 6, 7) ", " FORTY(8, 9, 10, 11) "},"     \
                 " {%120, %121, %122, %123}, %124, " accumulate OPTIONS                         \
                 : SUMS(use, sums)                                                              \
                 : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "l"(b))

// Columns lie in chunks of four words: first each column's first chunk, then each one's second.
typedef struct {
    // The start, the step to the next chunk and the step to the next 8 columns, in units of 16 bytes.
    u64 descriptor;
} Right;

FUNCTION void load_right(Right *right, Matrix matrix) {
    SHARED ALIGNED(128) u32 words[SLICES * 8 * COLUMNS];
    local_barrier();
    for (u32 index = get_local_id(0); index < SLICES * 8 * COLUMNS; index += GROUP) {
        u32 chunk = index / (4 * COLUMNS);
        words[index] = matrix_word(matrix, index / 4 % COLUMNS, chunk / 2, chunk % 2 * 4 + index % 4);
    }
    // The tensor cores see what each work-item stored only after its fence.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    local_barrier();
    u32 address = (u32)__cvta_generic_to_shared(words);
    right->descriptor = (address & 0x3ffff) / 16 | (u64)COLUMNS << 16 | (u64)8 << 32;
}

FUNCTION void multiply(Sum *sums, Matrix left, const Right *right) {
    u32 item = get_local_id(0), row = item / 32 * 16 + item % 32 / 4;
    u32 a[SLICES][4];
    UNROLL for (u32 slice = 0; slice < SLICES; slice++) {
        UNROLL for (u32 i = 0; i < 4; i++) a[slice][i] = matrix_word(left, row + i % 2 * 8, slice, item % 4 + i / 2 * 4);
        // Keeps the compiler from moving that work past the fence.
        asm volatile("" : SUMS_4("+r", a[slice]));
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    FOR_EACH_PAIR(left_slice, right_slice) {
        u64 b = right->descriptor + right_slice * 2 * COLUMNS;
        if (left_slice + right_slice == 0) {
            MULTIPLY_SLICES("=r", sums, a[left_slice], b, "0");
        } else {
            MULTIPLY_SLICES("+r", sums, a[left_slice], b, "1");
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS("+r", sums) : : "memory");
}
