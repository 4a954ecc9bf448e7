// The kernel of the matrix products. See matrix_operands.cl.

#define SUM_WORDS (sizeof(Sum) / 4)

// `bands` holds a band of the left matrix and one of the right for each of BANDS epochs.
KERNEL_OF(GROUP) matrix(VOTE_PARAMETERS, GLOBAL const Band *RESTRICT bands) {
    u32 digest = 0;
    for (u64 round = first_round; rounds > 0;) {
        u64 epoch = round / EPOCH_ROUNDS;
        Band left_band = bands[epoch % BANDS * 2];
        Matrix right_matrix = {derive_key(~key, epoch), bands[epoch % BANDS * 2 + 1]};
        Right right;
        load_right(&right, right_matrix);
        u32 last = rounds - min(rounds, EPOCH_ROUNDS - (u32)round % EPOCH_ROUNDS);
#pragma unroll 1
        for (; rounds > last; rounds--, round++) {
            Matrix left = {derive_key(key, round), left_band};
            Sum sums[CELLS];
            multiply(sums, left, &right);
            UNROLL for (u32 cell = 0; cell < CELLS; cell++) {
                digest = fold(digest, (u32)sums[cell]);
                if (SUM_WORDS == 2) digest = fold(digest, (u32)((u64)sums[cell] >> 32));
            }
            if (is_traced(rounds, first_traced)) {
                GLOBAL u32 *trace = own_trace(reports, first_traced);
                UNROLL for (u32 cell = 0; cell < CELLS; cell++) {
                    *trace++ = (u32)sums[cell];
                    if (SUM_WORDS == 2) *trace++ = (u32)((u64)sums[cell] >> 32);
                }
            }
        }
    }
    file_report(reports, &digest);
}
