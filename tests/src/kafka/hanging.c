/* Makes statvfs on PATH wait for as long as the file PATH.hung exists.
 * While the file that LAB_STALL names exists, writes to segments wait for one second in every four. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int call_when_free(const char *function, const char *path, void *result) {
    char marker[PATH_MAX];
    snprintf(marker, sizeof marker, "%s.hung", path);
    while (access(marker, F_OK) == 0) usleep(50000);
    int (*real)(const char *, void *) = dlsym(RTLD_NEXT, function);
    return real(path, result);
}

int statvfs(const char *path, void *result) { return call_when_free("statvfs", path, result); }
int statvfs64(const char *path, void *result) { return call_when_free("statvfs64", path, result); }

static int is_stalling(void) {
    const char *marker = getenv("LAB_STALL");
    return time(NULL) % 4 == 0 && marker && access(marker, F_OK) == 0;
}

static int is_segment(int descriptor) {
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && fnmatch("*/logs[0-9]/*.log", path, 0) == 0;
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    while (is_stalling() && is_segment(descriptor)) usleep(10000);
    return syscall(SYS_write, descriptor, bytes, count);
}
