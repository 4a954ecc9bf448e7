// A stable, device-wide merge sort. `sort_tiles` sorts each tile in local memory. Then each pass
// merges four runs into one: `partition` finds what goes into each tile of the output, and `merge`
// merges it. Four runs at a time cross device memory half as often as two would.
//
// The host defines KEY_SCALAR, KEY_LANES, DECODE, DESCENDING, VALUE_SCALAR, VALUE_LANES (0 for
// keys alone), ITEM_ALIGNMENT, THREADS, ITEMS (to a work-item; odd, to spread over the banks of
// local memory) and TILE (at least two work-items short of THREADS * ITEMS).

#define WAYS 4
#define EACH(i, count) _Pragma("unroll") for (u32 i = 0; i < (count); i++)

#define as_is(scalar) (scalar)
#define from_bf16(bits) as_float((u32)(bits) << 16)
// Exact for finite numbers: moves the fields into place, then corrects the exponent's bias.
#define from_f16(bits) (as_float((u32)((bits) & 0x8000) << 16 | (u32)((bits) & 0x7fff) << 13) * 0x1p112f)

#if KEY_LANES == 1
typedef KEY_SCALAR Key;
FUNCTION bool less(Key a, Key b) { return DECODE(a) < DECODE(b); }
#else
typedef struct ALIGNED(2 * sizeof(KEY_SCALAR)) { KEY_SCALAR x, y; } Key;
FUNCTION bool less(Key a, Key b) { return a.x < b.x || (a.x == b.x && a.y < b.y); }
#endif

// The comparator. Nothing below looks at a key in any other way.
FUNCTION bool before(Key a, Key b) { return DESCENDING ? less(b, a) : less(a, b); }

#if VALUE_LANES == 2
typedef struct ALIGNED(2 * sizeof(VALUE_SCALAR)) { VALUE_SCALAR x, y; } Value;
#else
typedef VALUE_SCALAR Value;
#endif

typedef struct ALIGNED(ITEM_ALIGNMENT) {
    Key key;
#if VALUE_LANES
    Value value;
#endif
} Item;

// Field by field, since AMD's compiler chooses between whole items through scratch memory.
FUNCTION Item either(bool is_first, Item first, Item second) {
#if KEY_LANES == 1
    if (is_first) second.key = first.key;
#else
    if (is_first) second.key.x = first.key.x, second.key.y = first.key.y;
#endif
#if VALUE_LANES == 1
    if (is_first) second.value = first.value;
#elif VALUE_LANES == 2
    if (is_first) second.value.x = first.value.x, second.value.y = first.value.y;
#endif
    return second;
}

FUNCTION Item load(GLOBAL const Key *keys, GLOBAL const Value *values, u32 index) {
    Item item;
    item.key = keys[index];
#if VALUE_LANES
    item.value = values[index];
#endif
    return item;
}

// Shows the group what each of its work-items holds, in the order of their ids.
FUNCTION void share(LOCAL Item *tile, const Item *mine) {
    local_barrier();
    EACH(i, ITEMS) tile[get_local_id(0) * ITEMS + i] = mine[i];
    local_barrier();
}

// The same for items that were loaded side by side with the neighbours'.
FUNCTION void share_loaded(LOCAL Item *tile, const Item *mine) {
    EACH(i, ITEMS) tile[i * THREADS + get_local_id(0)] = mine[i];
    local_barrier();
}

FUNCTION void store(GLOBAL Key *keys, GLOBAL Value *values, LOCAL const Item *tile, u32 size) {
    u32 id = get_local_id(0);
    keys += get_group_id(0) * TILE + id;
    if (VALUE_LANES) values += get_group_id(0) * TILE + id;
    EACH(i, ITEMS) {
        if (i * THREADS + id < size) {
            Item item = tile[i * THREADS + id];
            keys[i * THREADS] = item.key;
#if VALUE_LANES
            values[i * THREADS] = item.value;
#endif
        }
    }
}

FUNCTION Item at_offset(LOCAL const Item *tile, u32 bytes) {
    return *(LOCAL const Item *)((LOCAL const u8 *)tile + bytes);
}

// Takes ITEMS items, from `rank` on, of the merger of tile[a..a_end) and tile[b..b_end). Past the
// merger's end it takes whatever follows, which is why the tile has room to spare.
FUNCTION void merge_into(Item *mine, LOCAL const Item *tile, u32 a, u32 a_end, u32 b, u32 b_end,
                         u32 rank) {
    rank = min(rank, a_end - a + b_end - b);
    u32 sum = a + b + rank;
    u32 low = sum - min(b_end, b + rank), high = min(a_end, a + rank);
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (before(tile[sum - 1 - middle].key, tile[middle].key)) high = middle;
        else low = middle + 1;
    }

    // Offsets in bytes: indices would each need scaling, and pointers are compared in 64 bits.
    const u32 stride = sizeof(Item);
    u32 left = low * stride, right = (sum - low) * stride;
    Item x = at_offset(tile, left), y = at_offset(tile, right);
    EACH(i, ITEMS) {
        // A tie goes to the left, which keeps the sort stable.
        bool from_right = (right < b_end * stride) & ((left >= a_end * stride) | before(y.key, x.key));
        mine[i] = either(from_right, y, x);
        if (from_right) y = at_offset(tile, right += stride);
        else x = at_offset(tile, left += stride);
    }
}

// Odd-even transposition. It swaps only neighbours, so it is stable.
FUNCTION void sort_privately(Item *mine) {
    EACH(round, ITEMS) EACH(pair, ITEMS / 2) {
        u32 i = 2 * pair + round % 2;
        Item x = mine[i], y = mine[i + 1];
        if (before(y.key, x.key)) {
            mine[i] = y;
            mine[i + 1] = x;
        }
    }
}

// Input and output may be the same arrays.
KERNEL_OF(THREADS) sort_tiles(GLOBAL const Key *keys, GLOBAL const Value *values,
                              GLOBAL Key *keys_out, GLOBAL Value *values_out, u32 count) {
    SHARED Item tile[THREADS * ITEMS];
    u32 id = get_local_id(0), first = get_group_id(0) * TILE, size = min((u32)TILE, count - first);
    Item mine[ITEMS];
    EACH(i, ITEMS) mine[i] = load(keys, values, first + min(i * THREADS + id, size - 1));
    share_loaded(tile, mine);

    // Places beyond the end take a copy of the greatest item, and so stay at the end.
    Item greatest = tile[id * ITEMS];
    EACH(i, ITEMS) {
        mine[i] = either(id * ITEMS + i < size, tile[id * ITEMS + i], greatest);
        greatest = either(before(greatest.key, mine[i].key), mine[i], greatest);
    }
    sort_privately(mine);

#pragma unroll 1
    for (u32 team = 2; team <= THREADS; team *= 2) {
        share(tile, mine);
        u32 leader = id & ~(team - 1);
        u32 start = min(size, leader * ITEMS), middle = min(size, start + team / 2 * ITEMS);
        u32 end = min(size, start + team * ITEMS);
        merge_into(mine, tile, start, middle, middle, end, (id - leader) * ITEMS);
    }
    share(tile, mine);
    store(keys_out, values_out, tile, size);
}

// Where one of the runs that feed a tile begins. Runs are 2^run_log2 tiles long.
FUNCTION u32 run_start(u32 tile, u32 way, u32 run_log2, u32 count) {
    u32 run = (tile >> run_log2 & ~(WAYS - 1)) + way;
    return min(min(run << run_log2, count / TILE + 1) * TILE, count);
}

// Finds, for each tile of the output, where its items begin in each of the four runs.
KERNEL partition(GLOBAL const Key *RESTRICT keys, GLOBAL u32 *RESTRICT splits, u32 count,
                 u32 run_log2) {
    u32 tile = get_global_id(0);
    if (tile > (count - 1) / TILE) return;
    u32 at[WAYS], end[WAYS];
    EACH(way, WAYS) {
        at[way] = run_start(tile, way, run_log2, count);
        end[way] = run_start(tile, way + 1, run_log2, count);
    }

    // Look `step` items ahead in each run. Fewer than WAYS * (step - 1) + 1 items precede the
    // least of those seen, so while that many are still to be passed, all up to it can be.
    u32 to_pass = tile * TILE - at[0];
    for (u32 step = 1u << 28; step > 0; step /= 2) {
        if (to_pass <= WAYS * (step - 1)) continue;
        Key seen[WAYS];
        EACH(way, WAYS) seen[way] = keys[min(at[way] + step, count) - 1];
        while (to_pass > WAYS * (step - 1)) {
            u32 best = WAYS;
            Key least = seen[0];
            EACH(way, WAYS) {
                if (at[way] + step <= end[way] && (best == WAYS || before(seen[way], least))) {
                    best = way;
                    least = seen[way];
                }
            }
            u32 ahead = 0;
            EACH(way, WAYS) if (way == best) ahead = (at[way] += step) + step;
            Key next = keys[min(ahead, count) - 1];
            EACH(way, WAYS) if (way == best) seen[way] = next;
            to_pass -= step;
        }
    }
    EACH(way, WAYS) splits[tile * WAYS + way] = at[way];
}

KERNEL_OF(THREADS) merge(GLOBAL const Key *RESTRICT keys, GLOBAL const Value *RESTRICT values,
                         GLOBAL Key *RESTRICT keys_out, GLOBAL Value *RESTRICT values_out,
                         GLOBAL const u32 *RESTRICT splits, u32 count, u32 run_log2) {
    SHARED Item tile[THREADS * ITEMS];
    u32 id = get_local_id(0), group = get_group_id(0);
    u32 size = min((u32)TILE, count - group * TILE);
    bool is_last = group + 1 == get_num_groups(0) || (group + 1) % (WAYS << run_log2) == 0;

    // The four parts lie one after another in the tile: part w ends at edge[w], and its items
    // come from their place plus shift[w]. The limits keep a sick device's wrong splits in bounds.
    u32 edge[WAYS], shift[WAYS], filled = 0;
    EACH(way, WAYS) {
        u32 from = splits[group * WAYS + way];
        u32 to = is_last ? run_start(group, way + 1, run_log2, count) : splits[(group + 1) * WAYS + way];
        shift[way] = from - filled;
        edge[way] = filled += min(to - from, size - filled);
    }
    Item mine[ITEMS];
    EACH(i, ITEMS) {
        u32 place = i * THREADS + id;
        u32 by = place < edge[1] ? (place < edge[0] ? shift[0] : shift[1])
                                 : (place < edge[2] ? shift[2] : shift[3]);
        mine[i] = load(keys, values, min(place + by, count - 1));
    }
    share_loaded(tile, mine);

    // The first work-items merge the first two parts, and the rest the other two.
    u32 first_team = (edge[1] + ITEMS - 1) / ITEMS;
    bool in_first = id < first_team;
    u32 middle = in_first ? edge[0] : edge[2];
    merge_into(mine, tile, in_first ? 0 : edge[1], middle, middle, in_first ? edge[1] : edge[3],
               (in_first ? id : id - first_team) * ITEMS);
    share(tile, mine);

    u32 second = first_team * ITEMS;
    merge_into(mine, tile, 0, edge[1], second, second + edge[3] - edge[1], id * ITEMS);
    share(tile, mine);
    store(keys_out, values_out, tile, size);
}
