// NVIDIA's clusters, in which a group reaches the local memory of a group on another unit. A group
// reads back what it has itself put there, so that a unit's wrong words never reach another's digest.

#define KERNEL_ATTRIBUTES __cluster_dims__(2, 1, 1)

FUNCTION void cluster_barrier() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}
// A group's local memory exists only once the group has started.
#define SET_UP(context) cluster_barrier()

FUNCTION u32 in_other_group(u32 address) {
    u32 rank, mapped;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank ^ 1));
    return mapped;
}

FUNCTION u32 remote_slot(Context context, u32 item) { return in_other_group(local_address(context.local_words + 4 * item)); }

FUNCTION void store_remotely(Context context, u32x4 sent) {
    asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(remote_slot(context, context.item)), "r"(sent.x), "r"(sent.y), "r"(sent.z), "r"(sent.w)
                 : "memory");
}

FUNCTION u32 remote_digest(Context context, u32 item) {
    u32x4 words;
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(remote_slot(context, item))
                 : "memory");
    return digest_of(words);
}

FUNCTION u32 read_back(Context context) {
    cluster_barrier();
    u32 digest = remote_digest(context, partner(context.item));
    cluster_barrier();
    return digest;
}

// Neighbouring lanes need no barrier but their warp's.
OPERATION(cluster_store_burst) {
    u32 digest = 0;
#pragma unroll 2
    for (u32 i = 0; i < BURST / 4; i++) {
        store_remotely(context, message(a = next(a)));
        __syncwarp();
        digest = fold(digest, remote_digest(context, context.item ^ 1));
        __syncwarp();
    }
    return digest;
}

OPERATION(cluster_store) {
    store_remotely(context, message(a));
    return read_back(context);
}

OPERATION(cluster_async_store) {
    u32x4 sent = message(a);
    expect_messages(context);
    cluster_barrier();
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(remote_slot(context, context.item)), "r"(sent.x), "r"(sent.y), "r"(sent.z), "r"(sent.w),
                   "r"(in_other_group(barrier_address(context)))
                 : "memory");
    await_messages(context);
    return read_back(context);
}
