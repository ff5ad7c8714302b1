/* swmr write APPENDS [STOP]: appends rows to x.h5, and flushes each. It prints each row's number once the row is flushed,
   if it has a STOP: the number of the system's write at which it is killed.
   swmr read APPENDS: follows the file, and checks each row. swmr count: checks the rows, and prints how many there are. */
#define _GNU_SOURCE
#include "check.h"
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ROW = 64, CHUNK_ROWS = 3 };

static long writes_left = -1;

static int cell(hsize_t row, int x) { return row * 7 + x * x % 13; }

static void count_write(int descriptor) {
    if (descriptor > 2 && writes_left-- == 0) raise(SIGKILL);
}

/* These take the place of the C library's, for HDF5. */
ssize_t write(int descriptor, const void *bytes, size_t count) {
    return count_write(descriptor), syscall(SYS_write, descriptor, bytes, count);
}
ssize_t pwrite(int descriptor, const void *bytes, size_t count, off_t at) {
    return count_write(descriptor), syscall(SYS_pwrite64, descriptor, bytes, count, at);
}
ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off_t at) { return pwrite(descriptor, bytes, count, at); }

static void transfer(hid_t dataset, hsize_t first, hsize_t rows, int *values, int writing) {
    hid_t space = OK(H5Dget_space(dataset)), memory = OK(H5Screate_simple(2, (hsize_t[]){rows, ROW}, NULL));
    OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){first, 0}, NULL, (hsize_t[]){rows, ROW}, NULL));
    if (writing) OK(H5Dwrite(dataset, H5T_NATIVE_INT, memory, space, H5P_DEFAULT, values));
    else OK(H5Dread(dataset, H5T_NATIVE_INT, memory, space, H5P_DEFAULT, values));
    OK(H5Sclose(space));
    OK(H5Sclose(memory));
}

static int append(long appends, long stop) {
    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS)), creation = OK(H5Pcreate(H5P_DATASET_CREATE));
    OK(H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST));
    OK(H5Pset_chunk(creation, 2, (hsize_t[]){CHUNK_ROWS, ROW}));
    OK(H5Pset_shuffle(creation));
    OK(H5Pset_deflate(creation, 4));
    hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
    hid_t space = OK(H5Screate_simple(2, (hsize_t[]){0, ROW}, (hsize_t[]){H5S_UNLIMITED, ROW}));
    hid_t dataset = OK(H5Dcreate2(file, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    OK(H5Fstart_swmr_write(file));
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("0");
    writes_left = stop;
    /* Some appends are of a row, and some cover chunks. */
    for (hsize_t rows = 0, more; appends-- > 0; rows += more) {
        int values[8 * ROW];
        more = appends % 5 ? 1 : 8;
        for (int i = 0; i < more * ROW; i++) values[i] = cell(rows + i / ROW, i % ROW);
        OK(H5Dset_extent(dataset, (hsize_t[]){rows + more, ROW}));
        transfer(dataset, rows, more, values, 1);
        OK(H5Dflush(dataset));
        if (stop >= 0) printf("%llu\n", (unsigned long long)(rows + more));
    }
    OK(H5Dclose(dataset));
    return OK(H5Fclose(file));
}

/* Checks the rows that have come since `seen`, and returns how many there are now. */
static hsize_t check(hid_t dataset, hsize_t seen) {
    hsize_t extent[2];
    hid_t space = OK(H5Dget_space(dataset));
    OK(H5Sget_simple_extent_dims(space, extent, NULL));
    OK(H5Sclose(space));
    hsize_t first = seen > 10 ? seen - 10 : 0, rows = extent[0] - first;
    int *values = malloc(rows * ROW * sizeof *values + 1);
    if (rows > 0) transfer(dataset, first, rows, values, 0);
    for (hsize_t i = 0; i < rows * ROW; i++) EXPECT(values[i] == cell(first + i / ROW, i % ROW));
    free(values);
    return extent[0];
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "write") == 0) return append(atol(argv[2]), argc > 3 ? atol(argv[3]) : -1);
    hid_t dataset = OK(H5Dopen2(OK(H5Fopen("x.h5", H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, H5P_DEFAULT)), "x", H5P_DEFAULT));
    hsize_t seen = check(dataset, 0), looks = 0;
    while (argc > 2 && seen < atol(argv[2]) / 5 * 12) {
        hsize_t before = seen;
        OK(H5Drefresh(dataset));
        looks += (seen = check(dataset, seen)) > before;
    }
    printf("%llu %llu\n", (unsigned long long)seen, (unsigned long long)looks);
    return 0;
}
