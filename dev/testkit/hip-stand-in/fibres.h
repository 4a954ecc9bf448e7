// Runs a grid on the calling thread: group after group, with a fibre for each work-item.
#pragma once

#include "kernel.h"

static thread_local stand_in::Triple threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

constexpr unsigned long stack_bytes = 64 << 10;

struct Scheduler {
    const Launch *launch;
    void (*work)(const Launch &);
    unsigned unit, item;
    void *home;
    // Where each fibre stopped, or null once it has returned.
    void *fibres[largest_group];
};
static thread_local Scheduler scheduler;

// swapcontext would make a system call at every barrier of every work-item.
__attribute__((naked, noipa)) static void switch_stacks(void ** /* save */, void * /* resume */) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

// Lets every other work-item of the group get this far.
static void yield() { switch_stacks(&scheduler.fibres[scheduler.item], scheduler.home); }

static void fibre_main() {
    scheduler.work(*scheduler.launch);
    scheduler.fibres[scheduler.item] = nullptr;
    void *abandoned;
    switch_stacks(&abandoned, scheduler.home);
}

static void run_group(char *stacks, unsigned items) {
    for (unsigned item = 0; item < items; item++) {
        // Six registers to pop, the address to return to, and a word that aligns the stack.
        // The stagger keeps the stacks' tops out of each other's cache sets.
        void **frame = (void **)(stacks + (item + 1) * stack_bytes - item % 64 * 64) - 8;
        frame[6] = (void *)fibre_main;
        scheduler.fibres[item] = frame;
    }
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned item = 0; item < items; item++) {
            if (!scheduler.fibres[item]) continue;
            scheduler.item = item;
            threadIdx = {item % blockDim.x, item / blockDim.x % blockDim.y, item / blockDim.x / blockDim.y};
            switch_stacks(&scheduler.home, scheduler.fibres[item]);
            busy = true;
        }
    }
}

static void run_grid(const Launch &launch, void (*work)(const Launch &)) {
    scheduler.launch = &launch;
    scheduler.work = work;
    gridDim = launch.grid;
    blockDim = launch.group;
    unsigned items = blockDim.x * blockDim.y * blockDim.z;
    char *stacks = (char *)__builtin_malloc(items * stack_bytes);
    for (unsigned long group = 0; group < 1ul * gridDim.x * gridDim.y * gridDim.z; group++) {
        blockIdx = {unsigned(group % gridDim.x), unsigned(group / gridDim.x % gridDim.y),
                    unsigned(group / gridDim.x / gridDim.y)};
        scheduler.unit = group % compute_units;
        run_group(stacks, items);
    }
    __builtin_free(stacks);
}

template <unsigned... index> struct Indices {};

template <auto function, class = decltype(function)> struct Entry;

template <auto function, class... Parameter> struct Entry<function, void (*)(Parameter...)> {
    static constexpr unsigned sizes[] = {sizeof(Parameter)..., 0};

    template <unsigned... index> static void call(const Launch &launch, Indices<index...>) {
        function(*(const Parameter *)&launch.arguments[index]...);
    }

    static void run(const Launch &launch) {
        using All = Indices<__integer_pack(sizeof...(Parameter))...>;
        run_grid(launch, [](const Launch &launch) { call(launch, All{}); });
    }
};

}  // namespace stand_in

#define EXPORT_KERNEL(name, bound)                                                     \
    extern "C" __attribute__((visibility("default"))) const stand_in::Kernel name##_kernel{ \
        stand_in::Entry<name>::run, bound, stand_in::Entry<name>::sizes};
