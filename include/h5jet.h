/* h5jet's C API. Compile with `pkg-config --cflags --libs h5jet`, and link HDF5 as usual.
 *
 * A function that fails returns -1, and h5jet_last_error() says why. Ids are HDF5's hid_t. */

#ifndef H5JET_H
#define H5JET_H

/* Made by cbindgen from plugin/vol/src/api.rs. To renew it: UPDATE_HEADER=1 scripts/test.sh */

#include <stddef.h>
#include <stdint.h>

/**
 * The id of the FZ filter.
 */
#define H5JET_FILTER_FZ 40123

/**
 * Totals for the process. Later releases may add fields at the end.
 */
typedef struct h5jet_counters_t {
    uint64_t writes_accelerated;
    /**
     * Calls that were left to HDF5. The report says why.
     */
    uint64_t writes_forwarded;
    uint64_t reads_accelerated;
    uint64_t reads_forwarded;
    uint64_t chunks_encoded;
    uint64_t chunks_decoded;
    /**
     * The chunks that h5jet has stored, before their filters.
     */
    uint64_t raw_bytes;
    /**
     * The same chunks, after their filters.
     */
    uint64_t stored_bytes;
    /**
     * The time that the program has spent reading, writing, and waiting for chunks to be stored.
     */
    uint64_t nanoseconds_waited;
    /**
     * The most memory that buffers and caches have taken.
     */
    uint64_t peak_bytes;
} h5jet_counters_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the release, such as "0.2.0".
 */
const char *h5jet_version(void);

/**
 * Returns the cause and remedy of this thread's last failure. Its next one replaces the text.
 */
const char *h5jet_last_error(void);

/**
 * Selects h5jet on a file access property list, with no need of the environment.
 *
 * On a failure, as with an HDF5 that is not supported, the list is unchanged and can still be used.
 */
int h5jet_set_fapl(int64_t fapl_id);

/**
 * Makes h5jet the default connector of every shared HDF5 in the process, of the caller's static one, and of any that
 * is loaded later. It sets LD_PRELOAD for child processes. Returns how many copies of HDF5 now use h5jet. File access
 * lists that already exist keep their connector. With H5JET_DISABLE on, it changes nothing and returns 0.
 *
 * It fails, and changes nothing, while files are open. No other thread may be using HDF5 or the environment, or
 * unloading a library.
 */
int h5jet_enable(void);

/**
 * Sets how many threads filter, the caller included: 1 to 1024, or 0 for H5JET_THREADS or its default.
 */
int h5jet_set_threads(unsigned int threads);

/**
 * Returns how many threads filter.
 */
int h5jet_get_threads(void);

/**
 * Sets the budget for each HDF5's buffers and caches, or with 0 goes back to H5JET_MEMORY or its default.
 */
int h5jet_set_memory(size_t bytes);

/**
 * Returns the budget in bytes.
 */
int64_t h5jet_get_memory(void);

/**
 * Returns the bytes in a size as H5JET_MEMORY takes it, such as "512M".
 */
int64_t h5jet_parse_size(const char *text);

/**
 * Writes a whole dataset from `buffer` on `threads` threads, or with 0 on the usual number, and stores it before it
 * returns. The file need not have been opened through h5jet.
 *
 * The values are those of H5Dwrite with H5S_ALL, which is also what runs if the dataset cannot be accelerated.
 */
int h5jet_write_parallel(int64_t dataset_id, int64_t mem_type_id, const void *buffer, unsigned int threads);

/**
 * Makes FZ the first filter of a dataset creation property list: no value will be off by more than `bound`. It needs no
 * connector, and registers the filter.
 *
 * `zstd` is a Zstandard level, of which 1 is enough, or 0 for no such stage. `sentinel` is NULL, or points to a value
 * that must be kept exactly, as NaN, infinities and the fill value are.
 */
int h5jet_set_fz(int64_t dcpl_id, double bound, unsigned int zstd, const double *sentinel);

/**
 * Lets every HDF5 in the process read FZ with no need of HDF5_PLUGIN_PATH, until H5close. Returns how many there are.
 */
int h5jet_register_fz(void);

/**
 * Fills in `counters`; `size` is `sizeof *counters`. Chunks that are still held count once they are stored.
 */
int h5jet_get_counters(struct h5jet_counters_t *counters, size_t size);

/**
 * Lists datasets in the report from their next opening on, as H5JET_REPORT does from the start.
 */
void h5jet_start_report(void);

/**
 * Writes the report so far as "json", "text" or "html". Like snprintf, it returns the full length, and `size` may be 0.
 */
int64_t h5jet_report(const char *format, char *buffer, size_t size);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* H5JET_H */
