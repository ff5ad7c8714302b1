/* Uses the C API, with no environment variable set.
 *
 *     h5cc -shlib examples/write.c $(pkg-config --cflags --libs h5jet) -o write && ./write
 */
#include <h5jet.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdio.h>

enum { ROWS = 2048, COLUMNS = 1024 };
static int values[ROWS][COLUMNS];

static hid_t create_dataset(hid_t file) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, NULL), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 2, (hsize_t[]){256, COLUMNS});
    H5Pset_shuffle(creation);
    H5Pset_deflate(creation, 4);
    hid_t dataset = H5Dcreate2(file, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Pclose(creation);
    H5Sclose(space);
    return dataset;
}

int main(void) {
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) values[row][column] = row * column / 64;

    /* One way: select h5jet on an access list. Every read and write on that file is then accelerated. */
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    if (h5jet_set_threads(4) < 0 || h5jet_set_memory(512 << 20) < 0 || h5jet_set_fapl(access) < 0)
        fprintf(stderr, "going on without h5jet: %s\n", h5jet_last_error());
    hid_t file = H5Fcreate("selected.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access), dataset = create_dataset(file);
    if (H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0) return 1;
    /* A full disk may show only here. */
    if (H5Dclose(dataset) < 0 || H5Fclose(file) < 0) return 1;
    H5Pclose(access);

    /* The other: one parallel write to a file that was opened as usual. */
    file = H5Fcreate("plain.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    dataset = create_dataset(file);
    if (h5jet_write_parallel(dataset, H5T_NATIVE_INT, values, 2) < 0) {
        fprintf(stderr, "%s\n", h5jet_last_error());
        return 1;
    }
    if (H5Dclose(dataset) < 0 || H5Fclose(file) < 0) return 1;

    h5jet_counters_t counters;
    h5jet_get_counters(&counters, sizeof counters);
    printf("%" PRIu64 " chunks, from %" PRIu64 " to %" PRIu64 " bytes\n", counters.chunks_encoded, counters.raw_bytes,
           counters.stored_bytes);
    return 0;
}
