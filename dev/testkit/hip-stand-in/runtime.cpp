// A stand-in for libamdhip64 whose devices are the CPU. It is compiled against AMD's own headers,
// which hold every signature and constant to the real ones. It tests our code, and none of AMD's.
//
// It is strict where real hardware would be: streams are asynchronous, new memory holds rubbish, and
// a copy must lie in an allocation of the right device. See `stand_in.rs` for its settings.

#include <dlfcn.h>
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kernel.h"
#include "stream.h"

using Clock = std::chrono::steady_clock;

struct ihipEvent_t {
    std::shared_future<Clock::time_point> reached;
};

namespace {

constexpr size_t memory_bytes = 128 << 20;

long setting(const std::string &name, long otherwise) {
    const char *value = std::getenv(("HIP_STAND_IN_" + name).c_str());
    return value ? std::atol(value) : otherwise;
}

const int device_count = setting("DEVICES", 0);
const int partitions = setting("PARTITIONS", 1);
thread_local int current = 0;

bool exists(int device) { return device >= 0 && device < device_count; }

template <class T, class U> hipError_t answer(T *place, U value) {
    *place = T(value);
    return hipSuccess;
}

struct Allocation {
    size_t bytes;
    int device;
};
std::mutex heap_lock;
std::map<const char *, Allocation> heap;

bool lies_on(int device, const void *start, size_t bytes) {
    std::lock_guard locked(heap_lock);
    auto found = heap.upper_bound(static_cast<const char *>(start));
    if (found == heap.begin()) return false;
    auto [base, allocation] = *--found;
    return allocation.device == device && static_cast<const char *>(start) + bytes <= base + allocation.bytes;
}

size_t free_bytes() {
    std::lock_guard locked(heap_lock);
    size_t left = memory_bytes;
    for (auto [base, allocation] : heap) left -= allocation.device == current ? allocation.bytes : 0;
    return left;
}

void *allocate_pages(size_t bytes) { return std::aligned_alloc(4096, (bytes + 4095) / 4096 * 4096); }

hipError_t submit(hipStream_t stream, bool valid, std::function<void()> work) {
    if (!stream || stream->device != current) return hipErrorInvalidHandle;
    if (!valid) return hipErrorInvalidValue;
    stream->push(std::move(work));
    return hipSuccess;
}

hipError_t copy(void *to, const void *from, size_t bytes, hipStream_t stream, bool valid) {
    return submit(stream, valid, [=] { std::memcpy(to, from, bytes); });
}

const stand_in::Kernel &kernel_of(hipFunction_t function) { return *reinterpret_cast<stand_in::Kernel *>(function); }

// The kernel logs the reset, and ROCr aborts every process on the hive's GPUs.
[[noreturn]] void die_of_reset(long board) {
    FILE *log = std::fopen((std::string(std::getenv("FARM_SYSTEM_ROOT")) + "/dev/kmsg").c_str(), "a");
    long sequence = Clock::now().time_since_epoch().count();
    std::fprintf(log, "3,%ld,0,-;amdgpu fffe:%02lx:00.0: GPU reset begin!. Source:  1\n", sequence, board + 1);
    std::fclose(log);
    std::fprintf(stderr, "HW Exception by GPU node-%d (Agent handle: 0x55d0) reason :GPU Hang\n", current + 2);
    std::abort();
}

}  // namespace

// Devices

hipError_t hipInit(unsigned) {
    if (setting("NO_PERMISSION", 0)) return hipErrorOperatingSystem;
    return device_count ? hipSuccess : hipErrorNoDevice;
}
hipError_t hipDriverGetVersion(int *version) { return answer(version, HIP_VERSION); }
hipError_t hipRuntimeGetVersion(int *version) { return answer(version, HIP_VERSION); }
hipError_t hipGetDeviceCount(int *count) { return answer(count, device_count); }
hipError_t hipGetDevice(int *device) { return answer(device, current); }

hipError_t hipSetDevice(int device) { return exists(device) ? answer(&current, device) : hipErrorInvalidDevice; }
hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t) { return answer(bytes, memory_bytes); }
hipError_t hipDeviceGetLimit(size_t *, hipLimit_t) { return hipErrorUnsupportedLimit; }
hipError_t hipDeviceCanAccessPeer(int *can, int device, int peer) { return answer(can, device != peer); }
const char *hipGetErrorName(hipError_t) { return "an error of the stand-in"; }

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) {
    return exists(ordinal) ? answer(device, ordinal) : hipErrorInvalidDevice;
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned) {
    static std::map<int, std::set<int>> peers;
    if (!exists(peer) || peer == current) return hipErrorInvalidDevice;
    std::lock_guard locked(heap_lock);
    // CUDA_ERROR_TOO_MANY_PEERS, which HIP has no name for.
    if (!peers[current].contains(peer) && peers[current].size() >= setting("MOST_PEERS", device_count)) return hipError_t(711);
    return peers[current].insert(peer).second ? hipSuccess : hipErrorPeerAccessAlreadyEnabled;
}

hipError_t hipDeviceGetName(char *name, int room, hipDevice_t) {
    std::snprintf(name, room, "HIP stand-in");
    return hipSuccess;
}

// In a PCI domain that no real machine has, so that sysfs says nothing of it.
hipError_t hipDeviceGetPCIBusId(char *address, int room, int device) {
    std::snprintf(address, room, "fffe:%02x:00.%d", device / partitions + 1, device % partitions);
    return hipSuccess;
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device) {
    char text[17];
    std::snprintf(text, sizeof text, "%02x%014lx", (device / partitions + 1) & 0xff, setting("SERIAL", 0) & 0xffffffffffffff);
    std::memcpy(uuid->bytes, text, sizeof uuid->bytes);
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int) {
    *properties = {};
    std::strcpy(properties->gcnArchName, "gfx90a:sramecc+:xnack-");
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int) {
    switch (attribute) {
    case hipDeviceAttributeCanMapHostMemory: return answer(value, 1);
    case hipDeviceAttributeHostNativeAtomicSupported: return answer(value, !setting("NO_PCIE_ATOMICS", 0));
    case hipDeviceAttributeMultiprocessorCount: return answer(value, stand_in::compute_units);
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return answer(value, stand_in::local_memory_bytes);
    case hipDeviceAttributeMaxThreadsPerBlock:
    case hipDeviceAttributeMaxBlockDimX:
    case hipDeviceAttributeMaxBlockDimY:
    case hipDeviceAttributeMaxBlockDimZ: return answer(value, stand_in::largest_group);
    default: return hipErrorInvalidValue;
    }
}

// Memory

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
    *total = memory_bytes;
    return answer(free, free_bytes());
}

hipError_t hipMalloc(void **memory, size_t bytes) {
    if (bytes > free_bytes()) return hipErrorOutOfMemory;
    *memory = std::memset(allocate_pages(bytes), 0xdb, bytes);
    std::lock_guard locked(heap_lock);
    heap[static_cast<char *>(*memory)] = {bytes, current};
    return hipSuccess;
}

hipError_t hipFree(void *memory) {
    ihipStream_t::finish_all(current);
    std::lock_guard locked(heap_lock);
    if (!heap.erase(static_cast<char *>(memory))) return hipErrorInvalidValue;
    std::free(memory);
    return hipSuccess;
}

hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned) { return answer(memory, allocate_pages(bytes)); }
hipError_t hipHostGetDevicePointer(void **mapped, void *memory, unsigned) { return answer(mapped, memory); }

hipError_t hipHostFree(void *memory) {
    ihipStream_t::finish_all(current);
    std::free(memory);
    return hipSuccess;
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void *from, size_t bytes, hipStream_t stream) {
    return copy(to, from, bytes, stream, lies_on(current, to, bytes));
}

hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
    return copy(to, from, bytes, stream, lies_on(current, from, bytes));
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
    return copy(to, from, bytes, stream, lies_on(current, to, bytes) && lies_on(current, from, bytes));
}

hipError_t hipMemcpyPeerAsync(void *to, int receiver, const void *from, int sender, size_t bytes, hipStream_t stream) {
    bool bad = setting("BAD_LINK_" + std::to_string(sender) + "_" + std::to_string(receiver), 0);
    return submit(stream, lies_on(receiver, to, bytes) && lies_on(sender, from, bytes), [=] {
        std::memcpy(to, from, bytes);
        static_cast<char *>(to)[bytes / 2] ^= bad;
    });
}

hipError_t hipMemsetD32Async(hipDeviceptr_t to, int word, size_t words, hipStream_t stream) {
    return submit(stream, lies_on(current, to, 4 * words), [=] { std::fill_n(static_cast<int *>(to), words, word); });
}

// Streams and events

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) { return answer(stream, new ihipStream_t(current)); }
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned) { return answer(event, new ihipEvent_t); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    stream->finish();
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    delete stream;
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    auto arrival = std::make_shared<std::promise<Clock::time_point>>();
    event->reached = arrival->get_future();
    return submit(stream, true, [=] { arrival->set_value(Clock::now()); });
}

hipError_t hipEventQuery(hipEvent_t event) {
    bool reached = event->reached.wait_for(Clock::duration::zero()) == std::future_status::ready;
    return reached ? hipSuccess : hipErrorNotReady;
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    event->reached.wait();
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end) {
    if (hipEventQuery(start) != hipSuccess || hipEventQuery(end) != hipSuccess) return hipErrorNotReady;
    std::chrono::duration<float, std::milli> between = end->reached.get() - start->reached.get();
    return answer(milliseconds, between.count());
}

hipError_t hipEventDestroy(hipEvent_t event) {
    delete event;
    return hipSuccess;
}

// Kernels

// The file stays open and the library loaded: the loader would take a reused name for the same library.
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    auto header = static_cast<const Elf64_Ehdr *>(image);
    ssize_t bytes = header->e_shoff + header->e_shnum * header->e_shentsize;
    int file = memfd_create("hip-module", MFD_CLOEXEC);
    if (write(file, image, bytes) != bytes) return hipErrorInvalidImage;
    void *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return library ? answer(module, library) : hipErrorInvalidImage;
}

hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    void *kernel = dlsym(module, (std::string(name) + "_kernel").c_str());
    return kernel ? answer(function, kernel) : hipErrorNotFound;
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
    switch (attribute) {
    case HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return answer(value, kernel_of(function).largest_group);
    case HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return answer(value, 0);
    default: return hipErrorInvalidValue;
    }
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned group_x, unsigned group_y, unsigned group_z, unsigned local_bytes,
                                 hipStream_t stream, void **parameters, void **extra) {
    if (long board = setting("RESET_OF", -1); board >= 0) die_of_reset(board);
    const stand_in::Kernel &kernel = kernel_of(function);
    std::vector<unsigned long long> arguments;
    for (const unsigned *size = kernel.argument_sizes; *size; size++) {
        std::memcpy(&arguments.emplace_back(), *parameters++, *size);
    }
    bool valid = !extra && group_x * group_y * group_z <= kernel.largest_group &&
                 local_bytes <= stand_in::local_memory_bytes;
    int bad_unit = setting("BAD_MATRIX_UNIT_" + std::to_string(current), -1);
    return submit(stream, valid, [=, &kernel] {
        kernel.run({{grid_x, grid_y, grid_z}, {group_x, group_y, group_z}, arguments.data(), bad_unit});
        std::fflush(stdout);
    });
}
