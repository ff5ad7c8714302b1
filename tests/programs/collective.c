/* Each rank writes its own frames of a compressed dataset, and then only one rank reads. */
#include "check.h"

int main(int argc, char **argv) {
    static int values[FRAMES][WIDTH];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < FRAMES * WIDTH; i++) values[i / WIDTH][i % WIDTH] = value(i / WIDTH, i % WIDTH);

    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS)), transfer = OK(H5Pcreate(H5P_DATASET_XFER));
    OK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    OK(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
    hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access)), dataset = create(file, "x");
    hid_t space = OK(H5Dget_space(dataset));
    hsize_t count[] = {(FRAMES - rank + ranks - 1) / ranks, WIDTH};
    OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){rank, 0}, (hsize_t[]){ranks, 1}, count, NULL));
    OK(H5Dwrite(dataset, H5T_NATIVE_INT, space, space, transfer, values));
    OK(H5Fflush(file, H5F_SCOPE_GLOBAL));
    if (rank == 0) visit_frames(dataset, 0);
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    return MPI_Finalize();
}
