// Exchanges through local and global memory. A work-item sends a message of four words that follow
// from its `a`, and gives the digest of the message that it receives.
//
// Barriers are slow, so some operations send a burst of words between two. The host defines BURST.

// Of another wave, where the group has several, and of another lane.
FUNCTION u32 partner(u32 item) { return item ^ (GROUP / 2 + 5); }

// The word that follows another in a burst.
FUNCTION u32 next(u32 word) { return rotate_left(word, 7) * GOLDEN_RATIO; }

FUNCTION u32x4 message(u32 a) { return make_u32x4(a, a * 0x2c1b3c6du, a * 0x297a2d39u, a * 0xd2511f53u); }
FUNCTION u32 digest_of(u32x4 words) { return fold(fold(fold(words.x, words.y), words.z), words.w); }

OPERATION(local_vector) {
    LOCAL u32x4 *slots = (LOCAL u32x4 *)context.local_words;
    slots[context.item] = message(a);
    local_barrier();
    u32 digest = digest_of(slots[partner(context.item)]);
    local_barrier();
    return digest;
}

OPERATION(local_scalar) {
    LOCAL u32 *words = context.local_words;
    u32x4 sent = message(a);
    u32 to = context.item, from = partner(to);
    words[to] = sent.x, words[GROUP + to] = sent.y, words[2 * GROUP + to] = sent.z, words[3 * GROUP + to] = sent.w;
    local_barrier();
    u32 digest = digest_of(make_u32x4(words[from], words[GROUP + from], words[2 * GROUP + from], words[3 * GROUP + from]));
    local_barrier();
    return digest;
}

// The slots move with each round, so that the traffic spreads over the caches. The first load
// misses the unit's own cache, and the second finds what another wave has fetched.
OPERATION(global_vector) {
    u32 blocks = GLOBAL_WORDS / (16 * GROUP), digest = 0;
    GLOBAL u32x4 *slots = (GLOBAL u32x4 *)context.global_words + (context.uniform >> 16) % blocks * 4 * GROUP;
    UNROLL for (u32 i = 0; i < 4; i++, a = next(a)) slots[i * GROUP + context.item] = message(a);
    global_barrier();
    UNROLL for (u32 i = 0; i < 4; i++) digest = fold(digest, digest_of(slots[i * GROUP + partner(context.item)]));
    global_barrier();
    digest = fold(digest, digest_of(slots[context.item ^ 1]));
    global_barrier();
    return digest;
}

#define TABLE_4(i) (i) * GOLDEN_RATIO, (i + 1) * GOLDEN_RATIO, (i + 2) * GOLDEN_RATIO, (i + 3) * GOLDEN_RATIO
#define TABLE_16(i) TABLE_4(i), TABLE_4(i + 4), TABLE_4(i + 8), TABLE_4(i + 12)
#define TABLE_64(i) TABLE_16(i), TABLE_16(i + 16), TABLE_16(i + 32), TABLE_16(i + 48)
CONSTANT u32 constant_table[256] = {TABLE_64(1u), TABLE_64(65u), TABLE_64(129u), TABLE_64(193u)};

OPERATION(constant_load) { return a ^ constant_table[(context.uniform >> 24) ^ (a & 1)]; }

// The words are used in the opposite order to that in which they are made, so all are held at once.
OPERATION(registers) {
    u32 held[HELD_WORDS], digest = 0;
    UNROLL for (u32 i = 0; i < HELD_WORDS; i++) held[i] = a = a * a + rotate_left(a, 9);
    UNROLL for (u32 i = HELD_WORDS; i-- > 0;) digest = fold(digest, held[i]);
    return digest;
}

// An array that is indexed at run time lies in memory, as spilled registers do.
OPERATION(private_array) {
    volatile u32 words[16];
    u32 first = context.uniform >> 28, digest = 0;
    UNROLL for (u32 i = 0; i < 16; i++) words[first ^ i] = a = next(a);
    UNROLL for (u32 i = 0; i < 16; i++) digest = fold(digest, words[first ^ i]);
    return digest;
}

// A work-item puts `a` in its own cell, and then `update` lets it change its partner's. Gives what
// `update` gives, folded with the final value of the own cell.
#define ATOMIC_OPERATION(name, space, words, barrier, update)       \
    OPERATION(name) {                                               \
        space u32 *cells = context.words;                           \
        space u32 *cell = cells + partner(context.item);            \
        cells[context.item] = a;                                    \
        barrier();                                                  \
        u32 seen = (update);                                        \
        barrier();                                                  \
        return fold(seen, ((volatile space u32 *)cells)[context.item]); \
    }
#define LOCAL_ATOMIC(name, update) ATOMIC_OPERATION(local_##name, LOCAL, local_words, local_barrier, update)
#define GLOBAL_ATOMIC(name, update) ATOMIC_OPERATION(global_##name, GLOBAL, global_words, global_barrier, update)

// Two work-items contend for each cell.
#define ADD_TWICE (atomic_add(cell, a * GOLDEN_RATIO), atomic_add(cells + (context.item ^ 1), ~a), 0u)
LOCAL_ATOMIC(atomic_add, ADD_TWICE)
LOCAL_ATOMIC(atomic_maximum, atomic_max(cell, a))
GLOBAL_ATOMIC(atomic_add, ADD_TWICE)
GLOBAL_ATOMIC(atomic_compare_exchange, atomic_cmpxchg(cell, atomic_xor(cell, a) ^ a, ~a))

// Unrolled further, a burst would not fit in the registers.
#define BURST_OF(name, space, step)                                 \
    FUNCTION u32 name(space u32 *cell, u32 a) {                     \
        u32 seen = 0;                                               \
        _Pragma("unroll 8") for (u32 i = 0; i < BURST; i++) step;   \
        return seen;                                                \
    }
BURST_OF(add_locally, LOCAL, atomic_add(cell, a = next(a)))
BURST_OF(add_globally, GLOBAL, atomic_add(cell, a = next(a)))
BURST_OF(xor_globally, GLOBAL, seen = fold(seen, atomic_xor(cell, a = next(a))))
LOCAL_ATOMIC(atomic_add_burst, add_locally(cell, a))
GLOBAL_ATOMIC(atomic_add_burst, add_globally(cell, a))
GLOBAL_ATOMIC(atomic_xor_burst, xor_globally(cell, a))

#if PTX && BACKEND_HIP

OPERATION(barrier_count) { return __syncthreads_count((i32)a < 0); }

// Each cell gets one addend, so the order of the atomics does not matter.
GLOBAL_ATOMIC(atomic_add_f32, (atomicAdd((f32 *)cell, as_float(a)), 0u))

FUNCTION u32 local_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Each work-item's message is one row of four 8 × 8 matrices, of which it receives a word each.
OPERATION(load_matrix) {
    u32x4 *slot = (u32x4 *)context.local_words + context.item, received;
    *slot = message(a);
    __syncwarp();
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(received.x), "=r"(received.y), "=r"(received.z), "=r"(received.w)
                 : "r"(local_address(slot))
                 : "memory");
    local_barrier();
    return digest_of(received);
}

#if PTX >= 90
OPERATION(store_matrix) {
    u32x4 *slot = (u32x4 *)context.local_words + context.item, sent = message(a);
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(local_address(slot)), "r"(sent.x), "r"(sent.y), "r"(sent.z), "r"(sent.w)
                 : "memory");
    __syncwarp();
    u32 digest = digest_of(*slot);
    local_barrier();
    return digest;
}

// Transposed on the way in and again on the way out, the message comes back as it was.
OPERATION(transpose_matrix) {
    u32x4 words = message(next(a));
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(local_address(context.local_words + 4 * context.item)), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
    __syncwarp();
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(local_address(context.local_words + 4 * context.item))
                 : "memory");
    __syncwarp();
    return digest_of(words);
}
#endif

#endif
