// A stand-in for librccl, with the signatures of NCCL's nccl.h. Its ranks pass their data through
// files in the folder that the unique id names. It tests our code, and none of AMD's or NVIDIA's.

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "stream.h"

struct ncclUniqueId {
    char internal[128];
};

struct Communicator {
    std::string folder;
    int rank, ranks, device;
    std::map<int, int> sent, received;
};

namespace {

constexpr int invalid_usage = 5, uint32_type = 3, sum = 0;
using Words = std::vector<uint32_t>;

bool is_set(const std::string &name) { return std::getenv(("HIP_STAND_IN_" + name).c_str()); }

// The real library starts a group's calls together. Here all its sends go before any receive.
thread_local std::vector<std::pair<hipStream_t, std::function<void()>>> receives;

std::string file_of(const Communicator &own, int from, int to, int number) {
    return own.folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
}

void send(Communicator &own, int peer, const void *data, size_t count, hipStream_t stream) {
    stream->push([=, file = file_of(own, own.rank, peer, own.sent[peer]++)] {
        Words words(static_cast<const uint32_t *>(data), static_cast<const uint32_t *>(data) + count);
        words[count / 2] ^= is_set("COLLECTIVES_CORRUPT");
        std::ofstream(file + ".draft").write(reinterpret_cast<char *>(words.data()), 4 * count);
        if (!is_set("COLLECTIVES_HANG")) std::filesystem::rename(file + ".draft", file);
    });
}

void receive(Communicator &own, int peer, void *data, size_t count, hipStream_t stream, bool adds) {
    receives.emplace_back(stream, [=, file = file_of(own, peer, own.rank, own.received[peer]++)] {
        while (!std::filesystem::exists(file)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
        Words words(count);
        std::ifstream(file).read(reinterpret_cast<char *>(words.data()), 4 * count);
        std::filesystem::remove(file);
        auto *to = static_cast<uint32_t *>(data);
        for (size_t index = 0; index < count; index++) to[index] = words[index] + (adds ? to[index] : 0);
    });
}

bool is_valid(Communicator *own, int type, hipStream_t stream) { return type == uint32_type && stream->device == own->device; }

} // namespace

extern "C" {

int ncclGetVersion(int *version) { return *version = 22105, 0; }
const char *ncclGetErrorString(int) { return "invalid usage (run with NCCL_DEBUG=WARN for details)"; }
const char *ncclGetLastError(Communicator *) { return ""; }

int ncclGetUniqueId(ncclUniqueId *id) {
    std::string folder = std::filesystem::current_path() / "collective-XXXXXX";
    std::snprintf(id->internal, sizeof id->internal, "%s", mkdtemp(folder.data()));
    return 0;
}

int ncclCommInitRank(Communicator **own, int ranks, ncclUniqueId id, int rank) {
    *own = new Communicator{id.internal, rank, ranks, -1};
    static FILE *log = std::fopen(std::getenv("NCCL_DEBUG_FILE"), "w");
    std::fprintf(log, "NCCL INFO Using network %s\n", is_set("COLLECTIVES_USE_SOCKETS") ? "Socket" : "IB");
    std::fprintf(log, "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0\n");
    std::fflush(log);
    return hipGetDevice(&(*own)->device), rank < ranks ? 0 : invalid_usage;
}

int ncclGroupStart() { return 0; }

int ncclGroupEnd() {
    for (auto &[stream, work] : receives) stream->push(work);
    receives.clear();
    return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, Communicator *own, hipStream_t stream) {
    if (operation != sum || !is_valid(own, type, stream)) return invalid_usage;
    for (int peer = 0; peer < own->ranks; peer++) {
        send(*own, peer, from, count, stream);
        receive(*own, peer, to, count, stream, peer > 0);
    }
    return 0;
}

int ncclSend(const void *from, size_t count, int type, int peer, Communicator *own, hipStream_t stream) {
    if (!is_valid(own, type, stream)) return invalid_usage;
    return send(*own, peer, from, count, stream), 0;
}

int ncclRecv(void *to, size_t count, int type, int peer, Communicator *own, hipStream_t stream) {
    if (!is_valid(own, type, stream)) return invalid_usage;
    return receive(*own, peer, to, count, stream, false), 0;
}
}
