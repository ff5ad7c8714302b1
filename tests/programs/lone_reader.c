/* The ranks open a compressed dataset together, with all metadata read collectively, and then only one reads it. */
#include "check.h"

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)), dataset = create(file, "x");
        visit_frames(dataset, 1);
        OK(H5Dclose(dataset));
        OK(H5Fclose(file));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS));
    OK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    OK(H5Pset_all_coll_metadata_ops(access, 1));
    hid_t file = OK(H5Fopen("x.h5", H5F_ACC_RDWR, access)), dataset = OK(H5Dopen2(file, "x", H5P_DEFAULT));
    /* A flush makes HDF5 forget which metadata every rank has. */
    OK(H5Fflush(file, H5F_SCOPE_GLOBAL));
    if (rank == 1) visit_frames(dataset, 0);
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    return MPI_Finalize();
}
