/* Gives a dataset as many attributes as its argument says, prints what each call on them gives, and deletes them. */
#include "check.h"

/* Stops at every second attribute, so that the iteration is taken up again. */
static herr_t show(hid_t, const char *name, const H5A_info_t *, void *count) {
    printf(" %s", name);
    return ++*(int *)count % 2 == 0;
}

static herr_t show_old(hid_t id, const char *name, void *count) { return show(id, name, NULL, count); }

static herr_t show_object(hid_t, const char *name, const H5O_info2_t *info, void *) {
    printf("%s has %d\n", name, (int)info->num_attrs);
    return 0;
}

static void look(hid_t file, hid_t dataset) {
    H5O_info2_t own, named, indexed;
    OK(H5Oget_info3(dataset, &own, H5O_INFO_ALL));
    OK(H5Oget_info_by_name3(file, "x", &named, H5O_INFO_NUM_ATTRS, H5P_DEFAULT));
    OK(H5Oget_info_by_idx3(file, ".", H5_INDEX_NAME, H5_ITER_INC, 0, &indexed, H5O_INFO_NUM_ATTRS, H5P_DEFAULT));
    printf("%d %d %d %d\n", (int)own.num_attrs, (int)named.num_attrs, (int)indexed.num_attrs, H5Aget_num_attrs(dataset));
    OK(H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, show_object, NULL, H5O_INFO_ALL));
    for (H5_index_t index = H5_INDEX_NAME; index <= H5_INDEX_CRT_ORDER; index++)
        for (H5_iter_order_t order = H5_ITER_INC; order <= H5_ITER_DEC; order++) {
            hsize_t at = 0;
            int count = 0;
            while (H5Aiterate_by_name(file, "x", index, order, &at, show, &count, H5P_DEFAULT) > 0) printf(" (%d)", (int)at);
            for (hsize_t n = 0; n <= own.num_attrs; n++) {
                char name[64] = "", opened[64] = "";
                H5A_info_t info = {0};
                hid_t attribute = H5Aopen_by_idx(dataset, ".", index, order, n, H5P_DEFAULT, H5P_DEFAULT);
                if (attribute >= 0) OK(H5Aget_name(attribute, sizeof opened, opened)), OK(H5Aclose(attribute));
                /* HDF5 1.14.0 crashes if it is asked for a name past the last. */
                if (attribute >= 0) OK(H5Aget_name_by_idx(file, "x", index, order, n, name, sizeof name, H5P_DEFAULT));
                H5Aget_info_by_idx(file, "x", index, order, n, &info, H5P_DEFAULT);
                printf(" %s=%s:%d", name, opened, (int)info.data_size);
            }
            printf("\n");
        }
    unsigned at = 0;
    int count = 0;
    while (H5Aiterate1(dataset, &at, show_old, &count) > 0) printf(" (%u)", at);
    const char *label = "h5jet_lossy";
    H5A_info_t info;
    printf(" %d %d", H5Aexists(dataset, label), H5Aopen_by_name(file, "x", label, H5P_DEFAULT, H5P_DEFAULT) < 0);
    printf(" %d", H5Aget_info_by_name(file, "x", label, &info, H5P_DEFAULT));
    printf(" %d %d\n", H5Adelete(dataset, label), H5Arename(dataset, label, "other"));
}

int main(int, char **arguments) {
    int count = atoi(arguments[1]);
    float values[60][70];
    for (int i = 0; i < 60 * 70; i++) values[i / 70][i % 70] = i * 37 % 101 / 7.0f;
    OK(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
    hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)), list = OK(H5Pcreate(H5P_DATASET_CREATE));
    OK(H5Pset_attr_creation_order(list, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    hid_t space = OK(H5Screate_simple(2, (hsize_t[]){60, 70}, NULL));
    hid_t dataset = OK(H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, list, H5P_DEFAULT));
    OK(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    for (int i = 0; i < count; i++) {
        /* By name, the label lies among these. */
        char name[] = {"zAc"[i % 3], 'a' + i, 0};
        hid_t own = OK(H5Screate_simple(1, (hsize_t[]){i + 1}, NULL));
        OK(H5Aclose(OK(H5Acreate2(dataset, name, H5T_NATIVE_INT, own, H5P_DEFAULT, H5P_DEFAULT))));
    }
    look(file, dataset);
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    file = OK(H5Fopen("x.h5", H5F_ACC_RDWR, H5P_DEFAULT));
    dataset = OK(H5Dopen2(file, "x", H5P_DEFAULT));
    do look(file, dataset);
    while (H5Adelete_by_idx(file, "x", H5_INDEX_CRT_ORDER, H5_ITER_INC, 0, H5P_DEFAULT) >= 0);
    OK(H5Dclose(dataset));
    return H5Fclose(file) < 0;
}
