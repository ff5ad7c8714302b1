/* Prints what getenv gives for each argument, and fails if asking disturbs errno or leaves an error for dlerror.
 * With -DHDF5 it first starts an HDF5 that is linked in. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

int H5open(void);

int main(int argc, char **argv) {
#ifdef HDF5
    if (H5open() < 0) return 1;
#endif
    for (int i = 1; i < argc; i++) {
        dlerror();
        errno = EDOM;
        const char *value = getenv(argv[i]);
        if (errno != EDOM || dlerror()) return 1;
        puts(value ? value : "unset");
    }
    return 0;
}
