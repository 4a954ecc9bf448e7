// Applies a list of operations to fresh operands, and folds every result. See vote.cl.
//
// The host defines OPERATIONS, a list of APPLY(channel, name, operand, operand, operand), and SETS,
// the operand sets of a work-item in a round, and RELATED. The file before this one may define SET_UP(context).

#if WIDE
#define WORD_BITS 64
#define FRACTION_BITS 52
FUNCTION Word product_of(Word a, Word b) { return as_ulong(as_double(a) * as_double(b)); }
FUNCTION Word extend(u32 high) { return (u64)high << 32 | scramble(high); }
FUNCTION u32 fold_word(u32 digest, Word word) { return fold(fold(digest, (u32)word), (u32)(word >> 32)); }
#else
#define WORD_BITS 32
#define FRACTION_BITS 23
FUNCTION Word product_of(Word a, Word b) { return as_uint(as_float(a) * as_float(b)); }
FUNCTION Word extend(u32 word) { return word; }
FUNCTION u32 fold_word(u32 digest, Word word) { return fold(digest, word); }
#endif

#define SIGN ((Word)1 << (WORD_BITS - 1))
#define FRACTION (((Word)1 << FRACTION_BITS) - 1)
// The fraction, and as many of the exponent's lowest bits.
#define WITH_EXPONENT_BITS(count) (((Word)1 << (FRACTION_BITS + count)) - 1)

// The same sign and fraction, with a size from 1/8 up to 2.
FUNCTION Word near_one(Word x) { return (x & (SIGN | WITH_EXPONENT_BITS(2))) | (SIGN / 2 - 1 - WITH_EXPONENT_BITS(2)); }

typedef struct {
    Word a, b, c;
} Operands;

// `a` takes every 32-bit value once in 2^32 sets, which is a sweep. So do b and c, unless RELATED.
// Random bits cover all exponents and the denormals, but seldom cancel or carry far, so with RELATED
// three sets in four relate b and c to a.
FUNCTION Operands draw(u32 number, u32 sweep_key, u32 shape, Word low_bits) {
    u32 step = number * GOLDEN_RATIO, first = step ^ step >> 15;
    if (!RELATED) {
        u32 second = rotate_left(first, 13) * 0xd2511f53u + sweep_key;
        Operands swept = {first, second, rotate_left(second, 13) * 0x85ebca6bu};
        return swept;
    }
    u64 product = (u64)(first ^ sweep_key) * 0xd2511f53u;
    u32 high = (u32)(product >> 32), low = (u32)product;
    Word a = extend(first), b = extend(high ^ low), c = extend(high * 0x85ebca6bu + rotate_left(low, 11));
    if (shape == 1) {
        // a + b cancels as floats, and a + c carries far as integers.
        b = a ^ SIGN ^ (b & low_bits);
        c = ~a ^ (c & low_bits);
    } else if (shape == 2) {
        // a * b + c cancels.
        b = near_one(b);
        c = product_of(a, b) ^ SIGN ^ (c & low_bits);
    } else if (shape == 3) {
        // Runs of ones, at every alignment to a.
        b = near_one(b) | (low_bits & FRACTION);
        c = (a ^ (c & (SIGN | WITH_EXPONENT_BITS(5)))) | (~low_bits & FRACTION);
    }
    Operands operands = {a, b, c};
    return operands;
}

FUNCTION void trace_word(GLOBAL u32 *trace, u32 index, Word word) {
#if WIDE
    trace[2 * index] = (u32)word;
    trace[2 * index + 1] = (u32)(word >> 32);
#else
    trace[index] = word;
#endif
}

#ifndef KERNEL_ATTRIBUTES
#define KERNEL_ATTRIBUTES
#endif

KERNEL_OF(GROUP) KERNEL_ATTRIBUTES scalar(VOTE_PARAMETERS, GLOBAL u32 *global_words) {
    SHARED ALIGNED(128) u32 local_words[LOCAL_WORDS];
    Context context = {(u32)get_local_id(0), 0, local_words, global_words + get_group_id(0) * GLOBAL_WORDS};
#ifdef SET_UP
    SET_UP(context);
#endif
    u32 channels[CHANNELS] = {0};
    // Keys are derived outside the inner loop, which is short. A run of 256 rounds lies in one sweep.
    for (u64 round = first_round; rounds > 0;) {
        u64 first_set = round * (SETS * GROUP);
        u32 sweep = (u32)(first_set >> 32), sweep_key = derive_key(key, sweep);
        u32 run_key = derive_key(~key, round / 256), run = min(rounds, 256 - (u32)round % 256);
        Word low_bits = ((Word)1 << run_key % WORD_BITS) - 1;
        // Each sweep moves every value of `a` to the next lane.
        u32 number = (u32)first_set + (u32)key + sweep + context.item;
        context.uniform = run_key + (u32)round * GOLDEN_RATIO;
#pragma unroll 1
        for (u32 last = rounds - run; rounds > last; rounds--) {
            UNROLL for (u32 set = 0; set < SETS; set++) {
                Operands operands = draw(number + set * GROUP, sweep_key, set % 4, low_bits);
                Word results[CHANNELS];
#define APPLY(channel, name, x, y, z)                                                 \
    results[channel] = operation_##name(context, operands.x, operands.y, operands.z); \
    channels[channel] = fold_word(channels[channel], results[channel]);
                OPERATIONS
                if (is_traced(rounds, first_traced)) {
                    GLOBAL u32 *trace = own_trace(reports, first_traced) + set * (TRACE_WORDS / SETS);
                    trace_word(trace, 0, operands.a);
                    trace_word(trace, 1, operands.b);
                    trace_word(trace, 2, operands.c);
                    UNROLL for (u32 channel = 0; channel < CHANNELS; channel++) {
                        trace_word(trace, 3 + channel, results[channel]);
                    }
                }
            }
            number += SETS * GROUP;
            context.uniform += GOLDEN_RATIO;
        }
        round += run;
    }
    file_report(reports, channels);
}
