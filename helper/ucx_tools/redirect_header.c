/* Preloaded into a build whose setup.py opens UCX's version header beside Python's headers.
 * No flag reaches that, and pip's build isolation drops any hook written in Python. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/fcntl.h> /* <fcntl.h> may define open as a macro. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const char *redirected(const char *path, int flags)
{
    static const char name[] = "/include/ucp/api/ucp_version.h";
    const size_t length = path ? strlen(path) : 0, tail = sizeof name - 1;
    if ((flags & O_ACCMODE) != O_RDONLY || length < tail || strcmp(path + length - tail, name))
        return path;
    const char *header = getenv("UCXPATHS_VERSION_HEADER");
    return header ? header : path;
}

#define REDIRECT(function)                                                                     \
    int function(const char *path, int flags, ...)                                             \
    {                                                                                          \
        int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, #function);                     \
        va_list rest;                                                                          \
        va_start(rest, flags);                                                                 \
        const int mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, int) : 0;              \
        va_end(rest);                                                                          \
        return real(redirected(path, flags), flags, mode);                                     \
    }

REDIRECT(open)
REDIRECT(open64)
