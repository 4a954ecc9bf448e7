// One training step of a transformer's attention block, with new tokens and weights in each round.
// See vote.cl.
//
// Every tensor is SIDE × SIDE, and a work-item computes one element of each. The step uses only
// operations whose rounding is specified, in a fixed order, so every device must get the host's bits.
// The host defines SIDE, and the names of the operators as their channels' numbers.

typedef LOCAL f32 *Tensor;

// From -1 up to 1.
FUNCTION f32 uniform_number(u32 key, u32 stream, u32 index) {
    return (f32)((i32)scramble(key + stream * GROUP + index) >> 8) * 0x1p-23f;
}

FUNCTION u32 token_at(u32 key, u32 position) { return scramble(~key + position) >> 28; }

// For x <= 0: the Taylor series of exp(x / 32), raised to the 32nd power.
FUNCTION f32 exponential(f32 x) {
    f32 y = (x < -16.0f ? -16.0f : x) * 0x1p-5f;
    f32 power = fma_f32(fma_f32(fma_f32(fma_f32(0x1.555556p-5f, y, 0x1.555556p-3f), y, 0.5f), y, 1.0f), y, 1.0f);
    for (u32 i = 0; i < 5; i++) power *= power;
    return power;
}

// By Newton's method, from a guess that halves and negates the exponent.
FUNCTION f32 inverse_root(f32 x) {
    f32 y = as_float(0x5f400000u - (as_uint(x) >> 1));
    for (u32 i = 0; i < 4; i++) y *= fma_f32(-0.5f * x * y, y, 1.5f);
    return y;
}

FUNCTION f32 inverse(f32 x) { return inverse_root(x) * inverse_root(x); }

// The sum over k of a[k * a_step] * b[k * b_step].
FUNCTION f32 inner(Tensor a, u32 a_step, Tensor b, u32 b_step) {
    f32 sum = 0.0f;
    for (u32 k = 0; k < SIDE; k++) sum = fma_f32(a[k * a_step], b[k * b_step], sum);
    return sum;
}

// This work-item's element of a × b, a × bᵀ and aᵀ × b, and the inner product of its row of each.
#define TIMES(a, b) inner(tensors[a] + row * SIDE, 1, tensors[b] + column, SIDE)
#define TIMES_TRANSPOSED(a, b) inner(tensors[a] + row * SIDE, 1, tensors[b] + column * SIDE, 1)
#define TRANSPOSED_TIMES(a, b) inner(tensors[a] + row, SIDE, tensors[b] + column, SIDE)
#define ROW_PRODUCT(a, b) inner(tensors[a] + row * SIDE, 1, tensors[b] + row * SIDE, 1)
#define OWN(tensor) tensors[tensor][item]

// The inputs follow the operators' results.
enum { QUERY_WEIGHTS = CHANNELS, KEY_WEIGHTS, VALUE_WEIGHTS, TENSORS };
enum { TABLE_STREAM, TARGET_STREAM, MOMENTUM_STREAM, VARIANCE_STREAM, WEIGHT_STREAMS };

KERNEL_OF(GROUP) training(VOTE_PARAMETERS) {
    SHARED f32 tensors[TENSORS][GROUP];
    u32 item = get_local_id(0), row = item / SIDE, column = item % SIDE;
    u32 channels[CHANNELS] = {0};
    for (u64 round = first_round; rounds > 0; rounds--, round++) {
        u32 step_key = derive_key(key, round);
        for (u32 i = 0; i < 3; i++) OWN(QUERY_WEIGHTS + i) = 0.5f * uniform_number(step_key, WEIGHT_STREAMS + i, item);
        OWN(EMBEDDING) = uniform_number(step_key, TABLE_STREAM, token_at(step_key, row) * SIDE + column);
        local_barrier();

        f32 scale = inverse_root(fma_f32(ROW_PRODUCT(EMBEDDING, EMBEDDING), 1.0f / SIDE, 0x1p-16f));
        OWN(NORMALISATION) = OWN(EMBEDDING) * scale;
        local_barrier();

        OWN(QUERY) = TIMES(NORMALISATION, QUERY_WEIGHTS);
        OWN(KEY) = TIMES(NORMALISATION, KEY_WEIGHTS);
        OWN(VALUE) = TIMES(NORMALISATION, VALUE_WEIGHTS);
        local_barrier();

        OWN(SCORES) = 0.25f * TIMES_TRANSPOSED(QUERY, KEY);
        local_barrier();

        // A position attends to itself and to those before it. PoCL miscompiles loops up to `row` here.
        Tensor scores = tensors[SCORES] + row * SIDE;
        f32 highest = scores[0], total = 0.0f;
        for (u32 k = 1; k < SIDE; k++) highest = (k <= row) & (scores[k] > highest) ? scores[k] : highest;
        for (u32 k = 0; k < SIDE; k++) total += k <= row ? exponential(scores[k] - highest) : 0.0f;
        OWN(SOFTMAX) = column <= row ? exponential(scores[column] - highest) * inverse(total) : 0.0f;
        local_barrier();

        OWN(ATTENTION) = TIMES(SOFTMAX, VALUE) + OWN(EMBEDDING);
        OWN(LOSS_GRADIENT) = OWN(ATTENTION) - uniform_number(step_key, TARGET_STREAM, item);
        local_barrier();

        OWN(VALUE_GRADIENT) = TRANSPOSED_TIMES(SOFTMAX, LOSS_GRADIENT);
        OWN(SOFTMAX_GRADIENT) = TIMES_TRANSPOSED(LOSS_GRADIENT, VALUE);
        local_barrier();

        OWN(SCORES_GRADIENT) = 0.25f * OWN(SOFTMAX) * (OWN(SOFTMAX_GRADIENT) - ROW_PRODUCT(SOFTMAX, SOFTMAX_GRADIENT));
        local_barrier();

        OWN(QUERY_GRADIENT) = TIMES(SCORES_GRADIENT, KEY);
        OWN(KEY_GRADIENT) = TRANSPOSED_TIMES(SCORES_GRADIENT, QUERY);
        local_barrier();

        OWN(WEIGHT_GRADIENT) = TRANSPOSED_TIMES(NORMALISATION, QUERY_GRADIENT);
        OWN(NORMALISATION_GRADIENT) = TIMES_TRANSPOSED(QUERY_GRADIENT, QUERY_WEIGHTS) +
                                      TIMES_TRANSPOSED(KEY_GRADIENT, KEY_WEIGHTS) +
                                      TIMES_TRANSPOSED(VALUE_GRADIENT, VALUE_WEIGHTS);
        local_barrier();

        f32 along = ROW_PRODUCT(NORMALISATION_GRADIENT, NORMALISATION) * (1.0f / SIDE);
        f32 across = fma_f32(-along, OWN(NORMALISATION), OWN(NORMALISATION_GRADIENT));
        OWN(EMBEDDING_GRADIENT) = fma_f32(scale, across, OWN(LOSS_GRADIENT));
        local_barrier();

        // Each row of the table takes the gradients of its token's positions, in their order.
        f32 gradient = 0.0f;
        for (u32 position = 0; position < SIDE; position++) {
            if (token_at(step_key, position) == row) gradient += tensors[EMBEDDING_GRADIENT][position * SIDE + column];
        }
        OWN(SCATTER) = gradient;

        f32 momentum = fma_f32(0.125f, gradient, 0.875f * uniform_number(step_key, MOMENTUM_STREAM, item));
        f32 variance = fma_f32(0x1p-7f * gradient, gradient, 1.5f + uniform_number(step_key, VARIANCE_STREAM, item));
        OWN(ADAM) = fma_f32(-0x1p-4f * momentum, inverse_root(variance), uniform_number(step_key, TABLE_STREAM, item));

        UNROLL for (u32 channel = 0; channel < CHANNELS; channel++) {
            channels[channel] = fold(channels[channel], as_uint(OWN(channel)));
        }
        if (is_traced(rounds, first_traced)) {
            for (u32 channel = 0; channel < CHANNELS; channel++) own_trace(reports, first_traced)[channel] = as_uint(OWN(channel));
        }
        local_barrier();
    }
    file_report(reports, channels);
}
