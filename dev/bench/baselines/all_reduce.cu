// A plain loop of all-reduces, with a process for each rank. Prints the bus bandwidth in bytes a second.
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

#define TRY(call) if (int status = (call)) return std::fprintf(stderr, "%s gave %d\n", #call, status), 1

int main(int, char **arguments) {
    const int ranks = std::atoi(arguments[1]), loops = 10;
    const size_t bytes = 256 << 20;
    int rank = 0, ids[2];
    TRY(pipe(ids));
    for (int next = 1; next < ranks && rank == 0; next++) rank = fork() == 0 ? next : 0;
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts'.
    setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);

    ncclUniqueId id;
    if (rank == 0) {
        TRY(ncclGetUniqueId(&id));
        for (int other = 1; other < ranks; other++) TRY(write(ids[1], &id, sizeof id) != sizeof id);
    } else {
        TRY(read(ids[0], &id, sizeof id) != sizeof id);
    }
    void *input, *output;
    ncclComm_t communicator;
    cudaStream_t stream;
    TRY(cudaMalloc(&input, bytes));
    TRY(cudaMalloc(&output, bytes));
    TRY(cudaStreamCreate(&stream));
    TRY(ncclCommInitRank(&communicator, ranks, id, rank));

    std::chrono::duration<double> time;
    for (int count : {2, loops}) {
        auto began = std::chrono::steady_clock::now();
        for (int loop = 0; loop < count; loop++) TRY(ncclAllReduce(input, output, bytes / 4, ncclUint32, ncclSum, communicator, stream));
        TRY(cudaStreamSynchronize(stream));
        time = std::chrono::steady_clock::now() - began;
    }
    if (rank == 0) std::printf("%.0f\n", 2.0 * (ranks - 1) / ranks * bytes * loops / time.count());
    TRY(ncclCommDestroy(communicator));
    while (wait(nullptr) > 0) {}
}
