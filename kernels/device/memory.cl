// Writes and checks patterns in device memory at the memory's own speed.
//
// The host defines GROUP, VECTORS_PER_ITEM, SAMPLE_PERIOD, COUNTERS, KEPT, STRIDE,
// VECTORS_PER_LINE and the SHAPE_ numbers, and has its own model of each pattern.
// A tile is one group's share, and every buffer is a whole number of tiles.

#define TILE (GROUP * VECTORS_PER_ITEM)
#define FOR_EACH(i) _Pragma("unroll") for (u32 i = 0; i < VECTORS_PER_ITEM; i++)

typedef struct {
    // Their sum is the number of tiles checked. One counter alone would hold the sweep back.
    u32 tiles[COUNTERS];
    // Of one vector, as it was read, from each sampled tile, for the host to recompute.
    u32 digest;
    u32 wrong;
    struct { u32 word, expected, actual; } first[KEPT];
} Report;

FUNCTION u32 scramble(u32 x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

FUNCTION bool is_victim(u32 key, u32 index) { return index / VECTORS_PER_LINE % STRIDE == key; }

// Fills in a work-item's vectors, the first of which is at `index` of a buffer that starts `base`
// vectors into the memory under test.
FUNCTION void pattern(u32x4 *vectors, u32 shape, u32 key, u32 mask, u64 base, u32 index) {
    u64 place = base + index;
    u32 first = 4 * ((u32)place + (u32)(place >> 30) * 0x1e3779b1u);
    // One branch for all the words: at full speed there are few instructions to spare.
#define EACH_WORD(value)                                                      \
    FOR_EACH(i) {                                                             \
        u32 word = first + 4 * i * GROUP;                                     \
        vectors[i].x = (value) ^ mask, word++;                                \
        vectors[i].y = (value) ^ mask, word++;                                \
        vectors[i].z = (value) ^ mask, word++;                                \
        vectors[i].w = (value) ^ mask;                                        \
    }
    switch (shape) {
    case SHAPE_ADDRESS: EACH_WORD(word) break;
    case SHAPE_RANDOM: EACH_WORD(scramble(word ^ key)) break;
    case SHAPE_WALK: EACH_WORD(1u << (word + key) % 32) break;
    case SHAPE_STRIDE: EACH_WORD(is_victim(key, index + i * GROUP) ? 0 : ~0u) break;
    default: EACH_WORD(0)
    }
}

FUNCTION u32 difference(u32x4 a, u32x4 b) { return (a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w); }

// Describes a word if it is wrong and there is room. Gives the next free slot.
FUNCTION u32 describe(GLOBAL Report *report, u32 slot, u32 word, u32 expected, u32 actual) {
    if (actual != expected && slot < KEPT) {
        report->first[slot].word = word;
        report->first[slot].expected = expected;
        report->first[slot].actual = actual;
    }
    return slot + (actual != expected);
}

// With one atomic operation for all the words, even memory that is wrong throughout takes seconds.
FUNCTION void report_wrong(GLOBAL Report *report, u32 first, const u32x4 *due, const u32x4 *is) {
    u32 wrong = 0;
    FOR_EACH(i) {
        wrong += (is[i].x != due[i].x) + (is[i].y != due[i].y) + (is[i].z != due[i].z) + (is[i].w != due[i].w);
    }
    u32 slot = atomic_add(&report->wrong, wrong);
    FOR_EACH(i) {
        u32 word = 4 * (first + i * GROUP);
        slot = describe(report, slot, word, due[i].x, is[i].x);
        slot = describe(report, slot, word + 1, due[i].y, is[i].y);
        slot = describe(report, slot, word + 2, due[i].z, is[i].z);
        slot = describe(report, slot, word + 3, due[i].w, is[i].w);
    }
}

// Checks an old pattern and leaves a new one. Either may be SHAPE_NONE. The old one is expected
// to have been moved down by `moved` vectors, wrapping round.
KERNEL_OF(GROUP) memory_sweep(GLOBAL u32x4 *RESTRICT memory, u64 base, u32 descending,
                              u32 old_shape, u32 old_key, u32 old_mask, u32 moved,
                              u32 new_shape, u32 new_key, u32 new_mask,
                              u32 sample, GLOBAL Report *reports, u32 report_index) {
    u32 tiles = get_num_groups(0);
    u32 tile = descending ? tiles - 1 - (u32)get_group_id(0) : (u32)get_group_id(0);
    u32 first = tile * TILE + get_local_id(0);

    if (old_shape != SHAPE_NONE) {
        GLOBAL Report *report = reports + report_index;
        u32x4 is[VECTORS_PER_ITEM], due[VECTORS_PER_ITEM];
        FOR_EACH(i) is[i] = memory[first + i * GROUP];
        u32 origin = first + moved < tiles * TILE ? first + moved : first + moved - tiles * TILE;
        pattern(due, old_shape, old_key, old_mask, base, origin);
        u32 differences = 0;
        FOR_EACH(i) differences |= difference(is[i], due[i]);
        if (differences) report_wrong(report, first, due, is);
        if (tile % SAMPLE_PERIOD == sample) {
            FOR_EACH(i) {
                if (get_local_id(0) + i * GROUP != tile % TILE) continue;
                atomic_add(&report->digest, scramble(tile + is[i].x + 3 * is[i].y + 5 * is[i].z + 7 * is[i].w));
            }
        }
        // Neighbouring tiles count in different cache lines.
        if (get_local_id(0) == 0) atomic_add(&report->tiles[tile * 33 % COUNTERS], 1u);
    }
    // Only after the check: a store that overtakes the load of its address stalls the unit.
    if (new_shape != SHAPE_NONE) {
        u32x4 next[VECTORS_PER_ITEM];
        pattern(next, new_shape, new_key, new_mask, base, first);
        FOR_EACH(i) {
            u32 index = first + i * GROUP;
            if (new_shape != SHAPE_STRIDE || !is_victim(new_key, index)) memory[index] = next[i];
        }
    }
}

// AMD's compiler keeps an array in scratch memory if its elements are copied whole.
FUNCTION u32x4 by_fields(u32x4 vector) { return make_u32x4(vector.x, vector.y, vector.z, vector.w); }

// Exchanges the halves of a buffer. A group takes one tile of each.
KERNEL_OF(GROUP) memory_swap(GLOBAL u32x4 *memory) {
    GLOBAL u32x4 *low = memory + get_group_id(0) * TILE + get_local_id(0);
    GLOBAL u32x4 *high = low + get_num_groups(0) * TILE;
    u32x4 from_low[VECTORS_PER_ITEM], from_high[VECTORS_PER_ITEM];
    FOR_EACH(i) {
        from_low[i] = by_fields(low[i * GROUP]);
        from_high[i] = by_fields(high[i * GROUP]);
    }
    FOR_EACH(i) {
        low[i * GROUP] = from_high[i];
        high[i * GROUP] = from_low[i];
    }
}
