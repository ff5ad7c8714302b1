/* Filter plugins with the habits of real ones. Compile it with -DID=NUMBER and any of:
 *
 * ALLOCATES  gets its memory from HDF5        DECLINES  turns down chunks at random
 * GLOBAL     keeps its work in a global       GROWS     triples its input
 * ASKS       asks HDF5 a question each time   STRAYS    asks one only about a chunk that begins with 77
 * DECLARES   tells HDF5 2.3 that it is safe   ROUNDS    is lossy: it takes 1 from every int
 * REFUSES    says that it suits no dataset    DECODES   has no encoder
 *
 * Each pushes an error when it fails, and refuses a chunk that begins with 99. KEY makes another format. */
#define _GNU_SOURCE
#include <hdf5.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef NAME
#define NAME "unruly"
#endif
#ifndef KEY
#define KEY 0x5a
#endif
#ifndef PAUSE
#define PAUSE 300
#endif
#ifdef GROWS
#define COPIES 3
#else
#define COPIES 1
#endif
#define FAIL(...) \
    return H5Epush2(H5E_DEFAULT, __FILE__, __func__, __LINE__, H5E_ERR_CLS, H5E_PLINE, H5E_CANTFILTER, __VA_ARGS__), 0

atomic_int calls_on_workers, chunks_decoded;

static size_t run(unsigned flags, size_t count, const unsigned *values, size_t size, size_t *room, void **buffer) {
#ifdef GLOBAL
    static
#endif
    unsigned char *volatile from, *volatile to;
    int reverse = flags & H5Z_FLAG_REVERSE;
    calls_on_workers += syscall(SYS_gettid) != getpid();
    chunks_decoded += !!reverse;
    from = *buffer;
    /* Lets other threads in. */
    if (PAUSE) usleep(PAUSE);
    if (count != 40 || values[39] != 39) FAIL("wrong parameters");
    if (reverse && (size < 2 || from[size - 1] != KEY)) FAIL("%s of %zu bytes, %.1f", "a damaged chunk", size, 0.5);
    if (!reverse && from[0] == 99) FAIL("it begins with %d", from[0]);
#ifdef DECLINES
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!reverse && now.tv_nsec / 1000 % 2) FAIL("not this one");
#endif
#ifdef ASKS
    size = size * H5Tget_size(H5T_NATIVE_INT) / sizeof(int);
#endif
#ifdef STRAYS
    if (from[0] == (reverse ? 77 ^ KEY : 77) && H5Tget_size(H5T_NATIVE_INT) != sizeof(int)) FAIL("HDF5 did not answer");
#endif
#ifdef ROUNDS
    for (size_t i = 0; !reverse && i < size / sizeof(int); i++) ((int *)from)[i] -= 1;
#endif
    size_t raw = reverse ? (size - 1) / COPIES : size, result = reverse ? raw : COPIES * raw + 1;
#ifdef ALLOCATES
    to = H5resize_memory(H5allocate_memory(8, 1), result);
#else
    to = malloc(result);
#endif
    for (size_t i = 0; i < result; i++) to[i] = from[i % raw] ^ KEY;
    if (!reverse) to[result - 1] = KEY;
#ifdef ALLOCATES
    H5free_memory(from);
#else
    free(from);
#endif
    *buffer = to;
    return *room = result;
}

/* For the program to call: some releases of HDF5 drop what is pushed while they run a filter. */
size_t push_error(void) { FAIL("%s of %d, %.1f", "a complaint", 500, 0.5); }

#ifdef REFUSES
static htri_t can_apply(hid_t creation, hid_t type, hid_t space) { return 0; }
#else
#define can_apply NULL
#endif
#ifdef DECODES
#define ENCODES 0
#else
#define ENCODES 1
#endif

#ifdef DECLARES
static const H5Z_class3_t filter = {
    H5Z_CLASS_T_VERS_3, ID, 1, 1, "unruly", NULL, NULL, run, H5Z_FEAT_FILTER_THREADSAFE | H5Z_FEAT_FILTER_NO_H5_CALLS};
#else
static const H5Z_class2_t filter = {H5Z_CLASS_T_VERS, ID, ENCODES, 1, NAME, can_apply, NULL, run};
#endif

H5PL_type_t H5PLget_plugin_type(void) { return H5PL_TYPE_FILTER; }
const void *H5PLget_plugin_info(void) { return &filter; }
