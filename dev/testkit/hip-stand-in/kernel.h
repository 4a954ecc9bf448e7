// What the stand-in's runtime and the modules that it compiles know of each other.
#pragma once

namespace stand_in {

constexpr unsigned compute_units = 4;
constexpr unsigned largest_group = 1024;
constexpr unsigned local_memory_bytes = 64 << 10;
constexpr unsigned wave_size = 64;

struct Triple {
    unsigned x, y, z;
};

struct Launch {
    Triple grid, group;
    // The arguments, one in each 8 bytes.
    const unsigned long long *arguments;
    // The unit whose matrix cores miscount, or -1.
    int bad_matrix_unit;
};

// A module exports one of these for each kernel, as NAME_kernel.
struct Kernel {
    void (*run)(const Launch &);
    unsigned largest_group;
    // Ends with a zero.
    const unsigned *argument_sizes;
};

}  // namespace stand_in
