/* Makes statvfs on PATH wait for as long as the file PATH.hung exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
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
