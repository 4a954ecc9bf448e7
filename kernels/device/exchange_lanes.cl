// Exchanges between the lanes of a wave. The host defines LANES, 32 or 64.

#if PTX

#define WAVE_OPERATION(name, text)                                  \
    OPERATION(name) {                                               \
        u32 result;                                                 \
        asm volatile(text : "=r"(result) : "r"(a), "r"(b));         \
        return result;                                              \
    }
WAVE_OPERATION(shuffle, "shfl.sync.idx.b32 %0, %1, %2, 31, -1;")
WAVE_OPERATION(shuffle_xor, "shfl.sync.bfly.b32 %0, %1, 21, 31, -1;")
WAVE_OPERATION(shuffle_down, "shfl.sync.down.b32 %0, %1, 3, 31, -1;")
WAVE_OPERATION(shuffle_up, "shfl.sync.up.b32 %0, %1, 6, 0, -1;")
WAVE_OPERATION(ballot, "{ .reg .pred p; setp.lt.s32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }")
WAVE_OPERATION(vote_any,
               "{ .reg .pred p; setp.lt.u32 p, %1, 0x06000000; vote.sync.any.pred p, p, -1; selp.b32 %0, %2, %1, p; }")
WAVE_OPERATION(wave_sum, "redux.sync.add.u32 %0, %1, -1;")

#else

OPERATION(shuffle) { return __shfl(a, (int)(b % LANES), LANES); }
OPERATION(shuffle_xor) { return __shfl_xor(a, 21, LANES); }
OPERATION(shuffle_down) { return __shfl_down(a, 3, LANES); }
OPERATION(shuffle_up) { return __shfl_up(a, 6, LANES); }
OPERATION(ballot) {
    u64 votes = __ballot((i32)a < 0);
    return (u32)votes + 3 * (u32)(votes >> 32);
}
OPERATION(vote_any) { return __ballot(a < 0x06000000) ? b : a; }

#endif
