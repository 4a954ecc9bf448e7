// Preloaded into a process, fails its writes to the files under FULL_DISK_FOLDER for as long as the
// file FULL_DISK_FLAG exists. The first write that meets a full disk gets half way, as a real one may.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_full(int file) {
    const char *folder = getenv("FULL_DISK_FOLDER"), *flag = getenv("FULL_DISK_FLAG");
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return access(flag, F_OK) == 0 && readlink(link, path, sizeof path - 1) > 0 &&
           strncmp(path, folder, strlen(folder)) == 0;
}

// Shortens a write to what fits, and says whether any of it does.
static bool fits(int file, size_t *count) {
    static atomic_flag has_torn = ATOMIC_FLAG_INIT;
    if (*count == 0 || !is_full(file)) return true;
    *count = atomic_flag_test_and_set(&has_torn) ? 0 : *count / 2;
    errno = ENOSPC;
    return *count > 0;
}

ssize_t write(int file, const void *bytes, size_t count) {
    return fits(file, &count) ? syscall(SYS_write, file, bytes, count) : -1;
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return fits(file, &count) ? syscall(SYS_pwrite64, file, bytes, count, offset) : -1;
}
