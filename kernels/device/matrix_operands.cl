// The operands of the matrix products. See vote.cl and matrix.cl.
//
// A row of the left matrix and a column of the right one are each SLICES slices of eight words, and
// one instruction multiplies a slice by a slice. A round adds up the products of every left slice
// with every right slice, so that few words feed many instructions, of which no two are alike. The
// left matrix is new in each round, and the right one in each epoch of EPOCH_ROUNDS rounds.
//
// The host defines BANDS, CELLS, which is how many sums a work-item holds, and FORMAT as one of the
// names below. It knows where each path keeps each cell. A path's file follows, and defines:
//
//   Right, void load_right(Right *, Matrix)     keeps the right matrix at hand
//   void multiply(Sum *, Matrix left, const Right *)
#define F16 0
#define BF16 1
#define TF32 2
#define E4M3 3
#define E5M2 4
#define INT8 5
#define F64 6

// The bits of an accumulator, before any narrowing.
#if FORMAT == F64
typedef u64 Sum;
#else
typedef u32 Sum;
#endif

// The bits of a word that are random, and those that are set. They choose a band of exponents.
typedef struct {
    u32 random_bits, set_bits;
} Band;

typedef struct {
    u32 key;
    Band band;
} Matrix;

// `line` is a row of the left matrix, or a column of the right one. An f64 has its low half in one
// of the first four words of a slice, and its high half four words later.
FUNCTION u32 matrix_word(Matrix matrix, u32 line, u32 slice, u32 word) {
    u32 bits = scramble(matrix.key + (line * SLICES + slice) * 8 + word);
    return FORMAT == F64 && word < 4 ? bits : (bits & matrix.band.random_bits) | matrix.band.set_bits;
}

// Visits each pair of slices.
#define FOR_EACH_PAIR(left_slice, right_slice)                                 \
    UNROLL for (u32 left_slice = 0; left_slice < SLICES; left_slice++)         \
    UNROLL for (u32 right_slice = 0; right_slice < SLICES; right_slice++)
