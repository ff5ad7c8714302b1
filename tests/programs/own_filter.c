/* Writes and checks a dataset with filter 400. With -DOWN the filter is part of the program, and otherwise a plugin. */
#ifdef OWN
#define ID 400
#include "unruly.c"
#endif
#include <hdf5.h>

int main(void) {
    static int values[64][1 << 15], found[64][1 << 15];
    unsigned parameters[40] = {[39] = 39};
    hsize_t shape[] = {64, 1 << 15}, chunk[] = {1, 1 << 15};
    for (int i = 0; i < 64; i++) values[i][0] = 70 + i;
#ifdef OWN
    H5Zregister(H5PLget_plugin_info());
#endif
    hid_t file = H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT), list = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(list, 2, chunk);
    H5Pset_filter(list, 400, H5Z_FLAG_OPTIONAL, 40, parameters);
    hid_t x = H5Dcreate2(file, "x", H5T_NATIVE_INT, H5Screate_simple(2, shape, NULL), H5P_DEFAULT, list, H5P_DEFAULT);
    if (H5Dwrite(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0 || H5Dclose(x) < 0) return 1;
    x = H5Dopen2(file, "x", H5P_DEFAULT);
    if (H5Dread(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, found) < 0 || H5Dclose(x) < 0) return 2;
    return H5Fclose(file) < 0 || __builtin_memcmp(values, found, sizeof values) != 0;
}
