// NVIDIA's asynchronous copies between global and local memory. The host sets TENSOR_COPIES.

FUNCTION u32x4 *local_slots(Context context) { return (u32x4 *)context.local_words; }
FUNCTION u32x4 *global_slots(Context context) { return (u32x4 *)context.global_words; }

FUNCTION u32 receive(const u32x4 *slots, u32 item) {
    local_barrier();
    u32 digest = digest_of(slots[partner(item)]);
    local_barrier();
    return digest;
}

// Fetches the messages of a burst of other work-items, one after another.
OPERATION(async_copy) {
    global_slots(context)[context.item] = message(a);
    global_barrier();
    u32x4 *own = local_slots(context) + context.item;
    u32 digest = 0;
#pragma unroll 2
    for (u32 i = 1; i <= BURST; i++) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;\n"
                     "cp.async.commit_group;\n"
                     "cp.async.wait_group 0;"
                     :
                     : "r"(local_address(own)), "l"(global_slots(context) + (context.item + 34 * i) % GROUP)
                     : "memory");
        digest = fold(digest, digest_of(*own));
    }
    global_barrier();
    return digest;
}

#if PTX >= 90

// One lane of each warp copies the warp's messages.
#define WARP_WORDS 128

FUNCTION bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

FUNCTION u32 first_word(Context context) { return __shfl_sync(~0u, context.item / 32 * WARP_WORDS, 0); }

// The copy engine sees ordinary stores only after this.
FUNCTION void publish() {
    asm volatile("fence.proxy.async;" ::: "memory");
    local_barrier();
}

OPERATION(bulk_load) {
    global_slots(context)[context.item] = message(a);
    expect_messages(context);
    publish();
    u32 first = first_word(context);
    if (is_elected()) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :
                     : "r"(local_address(context.local_words + first)), "l"(context.global_words + first),
                       "n"(4 * WARP_WORDS), "r"(barrier_address(context))
                     : "memory");
    }
    await_messages(context);
    return receive(local_slots(context), context.item);
}

#endif

#if TENSOR_COPIES

// The tensor map lies after the messages, and describes them as one row of words.
FUNCTION u32 *tensor_map(Context context) { return context.global_words + 4 * GROUP; }

FUNCTION void make_tensor_map(Context context) {
    if (context.item < 32) {
        u32 draft = local_address(context.local_words);
        context.local_words[context.item] = 0;
        __syncwarp();
#define SET_FIELD(field, arguments) "tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " arguments ";\n"
        if (context.item == 0) {
            asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;\n"
                         SET_FIELD("rank", "0")
                         SET_FIELD("box_dim", "0, %2")
                         SET_FIELD("global_dim", "0, %3")
                         SET_FIELD("element_stride", "0, 1")
                         SET_FIELD("elemtype", "2")  // u32
                         :
                         : "r"(draft), "l"(context.global_words), "r"(WARP_WORDS), "r"(4 * GROUP)
                         : "memory");
        }
        __syncwarp();
        asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                     " [%0], [%1], 128;"
                     :
                     : "l"(tensor_map(context)), "r"(draft)
                     : "memory");
    }
    local_barrier();
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"(tensor_map(context)) : "memory");
    local_barrier();
}
#define SET_UP make_tensor_map

OPERATION(tensor_load) {
    global_slots(context)[context.item] = message(a);
    expect_messages(context);
    publish();
    u32 first = first_word(context);
    if (is_elected()) {
        asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2}], [%3];"
                     :
                     : "r"(local_address(context.local_words + first)), "l"(tensor_map(context)), "r"(first),
                       "r"(barrier_address(context))
                     : "memory");
    }
    await_messages(context);
    return receive(local_slots(context), context.item);
}

// The global slots first hold the message of ~a, which a store replaces and a reduction adds to.
#define TENSOR_WRITE(name, instruction)                                                               \
    OPERATION(name) {                                                                                 \
        global_slots(context)[context.item] = message(~a);                                            \
        local_slots(context)[context.item] = message(a * GOLDEN_RATIO);                               \
        publish();                                                                                    \
        u32 first = first_word(context);                                                              \
        if (is_elected()) {                                                                           \
            asm volatile(instruction " [%0, {%1}], [%2];\n"                                           \
                         "cp.async.bulk.commit_group;\n"                                              \
                         "cp.async.bulk.wait_group 0;"                                                \
                         :                                                                            \
                         : "l"(tensor_map(context)), "r"(first), "r"(local_address(context.local_words + first)) \
                         : "memory");                                                                 \
        }                                                                                             \
        /* The unit's own cache may still hold what the copy engine has replaced. */                  \
        publish();                                                                                    \
        __threadfence();                                                                              \
        return receive(global_slots(context), context.item);                                          \
    }
TENSOR_WRITE(tensor_store, "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group")
TENSOR_WRITE(tensor_reduce, "cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group")

#endif
