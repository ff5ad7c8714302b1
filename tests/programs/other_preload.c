/* Someone else's preloaded library. It has a getenv of its own, and an allocator that reads the environment. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t size);

static const char *early;

char *getenv(const char *name) { return strcmp(name, "INVENTED") == 0 ? (char *)early : secure_getenv(name); }

void *malloc(size_t size) { return getenv("ALLOCATOR_OPTIONS"), __libc_malloc(size); }

/* It runs before the constructor of a library that is earlier in LD_PRELOAD. */
__attribute__((constructor)) static void start(void) { early = getenv("EARLY"); }
