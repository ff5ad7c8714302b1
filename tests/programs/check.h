#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Evaluates to an HDF5 call's result, or ends the program. */
#define OK(call) checked((long long)(call), #call, __LINE__)
#define EXPECT(condition) checked((condition) ? 0 : -1, #condition, __LINE__)

static long long checked(long long result, const char *text, int line) {
    if (result < 0) {
        fprintf(stderr, "line %d: %s\n", line, text);
        _Exit(1);
    }
    return result;
}

/* Chunks are two frames deep, so an odd number of frames leaves one partial. */
enum { FRAMES = 9, WIDTH = 50000 };

static int value(int frame, int x) { return frame * 1000 + x % 777; }

static hid_t create(hid_t file, const char *name) {
    hid_t creation = OK(H5Pcreate(H5P_DATASET_CREATE));
    hid_t space = OK(H5Screate_simple(2, (hsize_t[]){FRAMES, WIDTH}, (hsize_t[]){H5S_UNLIMITED, WIDTH}));
    OK(H5Pset_chunk(creation, 2, (hsize_t[]){2, 16000}));
    OK(H5Pset_shuffle(creation));
    OK(H5Pset_deflate(creation, 4));
    hid_t dataset = OK(H5Dcreate2(file, name, H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    OK(H5Sclose(space));
    OK(H5Pclose(creation));
    return dataset;
}

/* Writes every frame, or reads and checks them. */
static void visit_frames(hid_t dataset, int writing) {
    int *row = malloc(WIDTH * sizeof *row);
    hid_t memory = OK(H5Screate_simple(1, (hsize_t[]){WIDTH}, NULL)), space = OK(H5Dget_space(dataset));
    for (int frame = 0; frame < FRAMES; frame++) {
        OK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){frame, 0}, NULL, (hsize_t[]){1, WIDTH}, NULL));
        for (int x = 0; x < WIDTH; x++) row[x] = writing ? value(frame, x) : -1;
        if (writing) OK(H5Dwrite(dataset, H5T_NATIVE_INT, memory, space, H5P_DEFAULT, row));
        else OK(H5Dread(dataset, H5T_NATIVE_INT, memory, space, H5P_DEFAULT, row));
        for (int x = 0; x < WIDTH; x++) EXPECT(row[x] == value(frame, x));
    }
    OK(H5Sclose(space));
    OK(H5Sclose(memory));
    free(row);
}
