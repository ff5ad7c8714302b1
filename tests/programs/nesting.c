/* Preload this to watch a thread-safe HDF5 2.x as if its lock were not recursive, as in a build for concurrency.
 * There, a public call may be nested in another only inside what HDF5 counts as a user's callback. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The public calls under way since the innermost callback began, for each depth of callbacks. */
static __thread int calls[64], callbacks;

static int pass_on(const char *name, void *argument) { return ((int (*)(void *))dlsym(RTLD_NEXT, name))(argument); }

int H5TS_api_lock(void) {
    static int has_spoken;
    if (!has_spoken++) puts("watching");
    if (calls[callbacks]++ && !callbacks) {
        fputs("a public call was nested outside a callback\n", stderr);
        abort();
    }
    return pass_on(__func__, NULL);
}

int H5TS_api_unlock(void) {
    calls[callbacks]--;
    return pass_on(__func__, NULL);
}

int H5_user_cb_prepare(void *state) {
    callbacks++;
    return pass_on(__func__, state);
}

int H5_user_cb_restore(void *state) {
    callbacks--;
    return pass_on(__func__, state);
}
