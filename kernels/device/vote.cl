// What the compute kernels share. Work comes in numbered rounds, whose operands follow from the key
// and the round's number alone. Every group runs the same rounds, and reports a digest for each
// work-item. The host compares the reports, so no unit judges its own work.
//
// The host defines GROUP, CHANNELS, TRACED_ITEMS and TRACE_WORDS. It also defines PTX, the compute
// capability whose instructions may be used, and CDNA, AMD's generation; either may be 0.

// Unrolling keeps arrays in a GPU's registers. On a CPU it only slows the compiler down.
#if VENDOR_AMD || VENDOR_NVIDIA
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

// MATH_F32(exp2) is the f32 form of that function, and CONSTANT declares a table in constant memory.
#if BACKEND_HIP
#define MATH_F32(function) function##f
#define CONSTANT static __constant__ const
#define atomic_xchg atomicExch
#define popcount(x) ((u32)__popc(x))
#define clz(x) ((u32)__clz(x))
#else
#define MATH_F32(function) function
#define CONSTANT __constant
#endif

// The first parameters of every kernel.
#define VOTE_PARAMETERS GLOBAL Report *reports, u64 key, u64 first_round, u32 rounds, u32 first_traced

typedef struct {
    // The unit's id and a check word, once by a store and once by an atomic, so that a unit with one
    // broken path is still named.
    u32 stored_unit[2], exchanged_unit[2];
    // The plain and the weighted sum of each work-item's channels.
    u32 digests[GROUP][2];
    // The operands and results of the last round, for the work-items from `first_traced` on.
    u32 traces[TRACED_ITEMS][TRACE_WORDS];
} Report;

#define GOLDEN_RATIO 0x9e3779b1u

FUNCTION u32 rotate_left(u32 word, u32 bits) { return word << bits | word >> (32 - bits); }

// A bijection.
FUNCTION u32 scramble(u32 word) {
    word *= GOLDEN_RATIO;
    word = (word ^ word >> 15) * 0x85ebca6bu;
    return word ^ word >> 16;
}

FUNCTION u32 derive_key(u64 key, u64 number) {
    return scramble(scramble((u32)key ^ (u32)number) + (u32)(key >> 32) + (u32)(number >> 32));
}

// One instruction on NVIDIA. A single wrong word always changes the digest, and the rotation keeps
// wrong top bits from cancelling in pairs.
FUNCTION u32 fold(u32 digest, u32 word) { return rotate_left(digest, 5) + word; }

FUNCTION bool is_traced(u32 rounds_left, u32 first_traced) {
    return rounds_left == 1 && (u32)get_local_id(0) - first_traced < TRACED_ITEMS;
}

FUNCTION GLOBAL u32 *own_trace(GLOBAL Report *reports, u32 first_traced) {
    return reports[get_group_id(0)].traces[(u32)get_local_id(0) - first_traced];
}

// Each operation folds its results into a channel of its own. If just one channel is wrong, the
// errors of the two sums tell the host which.
FUNCTION void file_report(GLOBAL Report *reports, const u32 *channels) {
    GLOBAL Report *report = reports + get_group_id(0);
    u32 plain = 0, weighted = 0;
    UNROLL for (u32 channel = 0; channel < CHANNELS; channel++) {
        u32 digest = scramble(channels[channel]);
        plain += digest;
        weighted += (channel + 1) * digest;
    }
    report->digests[get_local_id(0)][0] = plain;
    report->digests[get_local_id(0)][1] = weighted;
    if (get_local_id(0) == 0) {
        u32 unit = unit_id(), check = unit * GOLDEN_RATIO + GOLDEN_RATIO;
        report->stored_unit[0] = unit;
        report->stored_unit[1] = check;
        atomic_xchg(&report->exchanged_unit[0], unit);
        atomic_xchg(&report->exchanged_unit[1], check);
    }
}
