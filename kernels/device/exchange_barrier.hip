// NVIDIA's barriers in local memory, which count the bytes of asynchronous copies.

#if PTX >= 90

// After the work-items' messages.
FUNCTION u32 barrier_address(Context context) { return local_address(context.local_words + 4 * GROUP); }

// Another barrier must lie between this and the first copy.
FUNCTION void expect_messages(Context context) {
    if (context.item != 0) return;
    u32 barrier = barrier_address(context);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(barrier) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(barrier), "n"(16 * GROUP) : "memory");
}

// A copy that never ends leaves the work-item here, and the agent reports a hang.
FUNCTION void await_messages(Context context) {
    for (u32 done = 0; !done;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier_address(context))
                     : "memory");
    }
    local_barrier();
    if (context.item == 0) {
        asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(barrier_address(context)) : "memory");
    }
}

#endif
