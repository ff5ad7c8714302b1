/* A filter plugin that inverts every byte. Compile it with -DID=NUMBER. */
#include <hdf5.h>

static size_t invert(unsigned flags, size_t count, const unsigned *values, size_t size, size_t *room, void **bytes) {
    for (size_t i = 0; i < size; i++) ((unsigned char *)*bytes)[i] ^= 0xff;
    return size;
}

static const H5Z_class2_t filter = {H5Z_CLASS_T_VERS, ID, 1, 1, "invert", NULL, NULL, invert};

H5PL_type_t H5PLget_plugin_type(void) { return H5PL_TYPE_FILTER; }
const void *H5PLget_plugin_info(void) { return &filter; }
