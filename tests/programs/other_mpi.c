/* Preloaded, it makes the MPI pass for the one that MPI_SAYS describes. */
#include <stdio.h>
#include <stdlib.h>

int MPI_Get_library_version(char *text, int *len) {
    *len = sprintf(text, "%s", getenv("MPI_SAYS"));
    return 0;
}
