/* Preloaded, it makes the MPI pass for one that we do not know. */
#include <stdio.h>

int MPI_Get_library_version(char *text, int *len) {
    *len = sprintf(text, "Other MPI 9\nand more");
    return 0;
}
