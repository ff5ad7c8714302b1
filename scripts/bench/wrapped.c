/* Writes the floats of input.bin to x.h5, or reads them back, as the argument says. Prints the seconds from open to close. */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FRAMES = 64, SIDE = 512, FRAME = SIDE * SIDE };

static hid_t ok(hid_t result) {
    if (result < 0) exit(1);
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    float *values = malloc(sizeof *values * FRAMES * FRAME), *found = malloc(sizeof *values * FRAMES * FRAME);
    FILE *input = fopen("input.bin", "rb");
    if (argc != 2 || !input || fread(values, sizeof *values * FRAME, FRAMES, input) != FRAMES) ok(-1);
    int reads = !strncmp(argv[1], "read", 4);
    hsize_t step = strstr(argv[1], "frames") ? 1 : FRAMES;
    memset(found, 1, sizeof *values * FRAMES * FRAME);

    hid_t creation = ok(H5Pcreate(H5P_DATASET_CREATE)), space = ok(H5Screate_simple(3, (hsize_t[]){FRAMES, SIDE, SIDE}, NULL));
    ok(H5Pset_chunk(creation, 3, (hsize_t[]){1, SIDE, SIDE}));
    ok(H5Pset_shuffle(creation));
    ok(H5Pset_deflate(creation, 4));
    double start = now();
    hid_t file = ok(reads ? H5Fopen("x.h5", H5F_ACC_RDONLY, H5P_DEFAULT) : H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    hid_t dataset = ok(reads ? H5Dopen2(file, "x", H5P_DEFAULT) : H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    for (hsize_t frame = 0; frame < FRAMES; frame += step) {
        ok(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){frame, 0, 0}, NULL, (hsize_t[]){step, SIDE, SIDE}, NULL));
        if (reads) ok(H5Dread(dataset, H5T_NATIVE_FLOAT, space, space, H5P_DEFAULT, found));
        else ok(H5Dwrite(dataset, H5T_NATIVE_FLOAT, space, space, H5P_DEFAULT, values));
    }
    ok(H5Dclose(dataset));
    ok(H5Fclose(file));
    printf("%f\n", now() - start);
    return reads && memcmp(found, values, sizeof *values * FRAMES * FRAME);
}
