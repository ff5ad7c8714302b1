/* Writes fz.h5 through the C API, with floating-point traps on and rounding upward, and reads it back. */
#define _GNU_SOURCE
#include <fenv.h>
#include <h5jet.h>
#include <math.h>

#include "check.h"

enum { COUNT = 100000 };
static float values[COUNT], back[COUNT];

int main(void) {
    for (int i = 0; i < COUNT; i++) values[i] = i % 1000 == 0 ? NAN : i % 1000 == 1 ? -999.3f : 100 + sinf(i / 50.f);
    hid_t creation = OK(H5Pcreate(H5P_DATASET_CREATE)), space = OK(H5Screate_simple(1, (hsize_t[]){COUNT}, NULL));
    OK(H5Pset_chunk(creation, 1, (hsize_t[]){30000}));
    OK(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
    EXPECT(h5jet_set_fz(creation, -1, 0, NULL) < 0 && strstr(h5jet_last_error(), "above zero"));
    EXPECT(h5jet_set_fz(space, 1, 0, NULL) < 0 && strstr(h5jet_last_error(), "creation list"));
    OK(h5jet_set_fz(creation, 0.01, 1, &(double){-999.3}));
    EXPECT(h5jet_set_fz(creation, 0.01, 0, NULL) < 0 && strstr(h5jet_last_error(), "first filter"));

    hid_t file = OK(H5Fcreate("fz.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
    fesetround(FE_UPWARD);
    hid_t dataset = OK(H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    OK(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    EXPECT(H5Dget_storage_size(dataset) < sizeof values / 5);
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    EXPECT(fegetround() == FE_UPWARD);
    fedisableexcept(FE_ALL_EXCEPT);
    fesetround(FE_TONEAREST);

    OK(H5close());
    OK(H5open());
    EXPECT(h5jet_register_fz() == 1 && H5Zfilter_avail(H5JET_FILTER_FZ) > 0);
    dataset = OK(H5Dopen2(OK(H5Fopen("fz.h5", H5F_ACC_RDONLY, H5P_DEFAULT)), "x", H5P_DEFAULT));
    OK(H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, back));
    for (int i = 0; i < COUNT; i++)
        EXPECT(i % 1000 < 2 ? !memcmp(&values[i], &back[i], sizeof *back) : fabs(values[i] - back[i]) <= 0.01);
    return 0;
}
