/* Writes the floats of input.bin to x.h5 as the argument says, or reads them back. Prints the seconds from open to close. */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 256, WIDTH = 32768, CHUNK_ROWS = 8 };

static hid_t ok(hid_t result) {
    if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
    return result;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    float *values = malloc(sizeof *values * ROWS * WIDTH);
    FILE *input = fopen("input.bin", "rb");
    if (argc != 2 || !input || fread(values, sizeof *values * WIDTH, ROWS, input) != ROWS) ok(-1);
    int serial = !strcmp(argv[1], "serial"), lone = serial || !strcmp(argv[1], "lone");
    hsize_t first = lone ? 0 : rank * (ROWS / ranks), rows = lone ? ROWS : ROWS / ranks;
    hsize_t step = strcmp(argv[1], "rows") ? rows : 1;

    hid_t access = ok(H5Pcreate(H5P_FILE_ACCESS)), transfer = ok(H5Pcreate(H5P_DATASET_XFER));
    hid_t creation = ok(H5Pcreate(H5P_DATASET_CREATE)), space = ok(H5Screate_simple(2, (hsize_t[]){ROWS, WIDTH}, NULL));
    ok(H5Pset_chunk(creation, 2, (hsize_t[]){CHUNK_ROWS, WIDTH}));
    ok(H5Pset_shuffle(creation));
    ok(H5Pset_deflate(creation, 4));
    if (!serial) ok(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    if (!serial) ok(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
    int reads = !strcmp(argv[1], "read");
    float *found = memset(malloc(sizeof *values * ROWS * WIDTH), 1, sizeof *values * ROWS * WIDTH);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (reads) {
        hid_t file = ok(H5Fopen("x.h5", H5F_ACC_RDONLY, access)), dataset = ok(H5Dopen2(file, "x", H5P_DEFAULT));
        ok(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){first, 0}, NULL, (hsize_t[]){rows, WIDTH}, NULL));
        ok(H5Dread(dataset, H5T_NATIVE_FLOAT, space, space, transfer, found));
        ok(H5Dclose(dataset));
        ok(H5Fclose(file));
    } else if (!serial || rank == 0) {
        hid_t file = ok(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
        hid_t dataset = ok(H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
        for (hsize_t row = first; row < first + rows; row += step) {
            ok(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){row, 0}, NULL, (hsize_t[]){step, WIDTH}, NULL));
            if (lone && rank > 0) ok(H5Sselect_none(space));
            ok(H5Dwrite(dataset, H5T_NATIVE_FLOAT, space, space, transfer, values));
        }
        ok(H5Dclose(dataset));
        ok(H5Fclose(file));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    if (reads && memcmp(found + first * WIDTH, values + first * WIDTH, sizeof *values * rows * WIDTH)) ok(-1);
    return MPI_Finalize();
}
