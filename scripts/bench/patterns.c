/* Plays one access pattern, which patterns.py describes, in the current folder.
 *
 *   patterns make|check NAME=VALUE...             writes the first contents, or prints a digest of the file
 *   patterns play NAME=VALUE... calls=N ms=LIMIT  prints the calls made, their seconds, a digest of the reads, and peak KiB
 */
#include <hdf5.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MUST(call) must(call, #call)
#define MAX_RANK 3

static char **arguments;
static int rank, count;
static hsize_t shape[MAX_RANK], chunk[MAX_RANK], block[MAX_RANK];
static hid_t stored_type, type, file, *datasets;
static size_t element;
static uint64_t state = 88172645463325252, digest;

static int64_t must(int64_t result, const char *call) {
    if (result < 0) fprintf(stderr, "%s failed\n", call), exit(1);
    return result;
}

static const char *word(const char *name) {
    for (char **argument = arguments; *argument; argument++)
        if (!strncmp(*argument, name, strlen(name)) && (*argument)[strlen(name)] == '=') return *argument + strlen(name) + 1;
    fprintf(stderr, "%s is missing\n", name), exit(1);
}

static long number(const char *name) { return atol(word(name)); }

/* Returns the position of a word's value in a list that ends in NULL. */
static int choice(const char *name, const char **values) {
    for (int i = 0; values[i]; i++)
        if (!strcmp(word(name), values[i])) return i;
    fprintf(stderr, "%s is not valid\n", name), exit(1);
}

static int dimensions(const char *name, hsize_t *into) {
    char *text = (char *)word(name);
    int found = 0;
    do into[found++] = strtoul(text, &text, 10);
    while (*text++ == 'x');
    return found;
}

static size_t volume(const hsize_t *dims) { return dims[0] * (rank > 1 ? dims[1] : 1) * (rank > 2 ? dims[2] : 1); }

static uint64_t draw(void) { return state ^= state << 13, state ^= state >> 7, state ^= state << 17; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* A slow ramp, under as many bits of noise as the pattern asks for. */
static unsigned char *values(size_t elements) {
    unsigned char *bytes = malloc(elements * element);
    long noise = number("noise");
    for (size_t i = 0; i < elements; i++) {
        uint64_t value = i / 512 + (draw() >> 20) % (1L << noise);
        memcpy(bytes + i * element, &value, element);
    }
    return bytes;
}

static void absorb(const unsigned char *bytes, size_t len, size_t step) {
    for (size_t i = 0; i < len; i += step) digest = digest * 1099511628211 + bytes[i];
}

static const char *name_of(int i) {
    static char name[16];
    snprintf(name, sizeof name, "d%d", i);
    return name;
}

static void open_all(unsigned intent) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    if (strcmp(word("cache"), "default")) MUST(H5Pset_cache(access, 0, 10007, number("cache"), 0.75));
    file = MUST(H5Fopen("pattern.h5", intent, access));
    H5Pclose(access);
    for (int i = 0; i < count; i++) datasets[i] = MUST(H5Dopen2(file, name_of(i), H5P_DEFAULT));
}

static void close_all(void) {
    for (int i = 0; i < count; i++) MUST(H5Dclose(datasets[i]));
    MUST(H5Fclose(file));
}

static void make(void) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(rank, shape, NULL);
    const char *filters = word("filters"), *deflate = strstr(filters, "deflate");
    hsize_t filled[] = {(shape[0] * number("filled") + 99) / 100, shape[1], shape[2]};
    unsigned char *contents = values(volume(filled));
    MUST(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[MAX_RANK]){0}, NULL, filled, NULL));
    MUST(H5Pset_chunk(creation, rank, chunk));
    if (strstr(filters, "shuffle")) MUST(H5Pset_shuffle(creation));
    if (deflate) MUST(H5Pset_deflate(creation, atoi(deflate + strlen("deflate"))));
    if (strstr(filters, "fletcher32")) MUST(H5Pset_fletcher32(creation));
    file = MUST(H5Fcreate("pattern.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    for (int i = 0; i < count; i++) {
        datasets[i] = MUST(H5Dcreate2(file, name_of(i), stored_type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
        if (filled[0]) MUST(H5Dwrite(datasets[i], type, H5S_BLOCK, space, H5P_DEFAULT, contents));
    }
    close_all();
}

static void check(void) {
    unsigned char *contents = malloc(volume(shape) * element);
    open_all(H5F_ACC_RDONLY);
    for (int i = 0; i < count; i++) {
        MUST(H5Dread(datasets[i], type, H5S_ALL, H5S_ALL, H5P_DEFAULT, contents));
        absorb(contents, volume(shape) * element, 1);
    }
    close_all();
    printf("%lu\n", digest);
}

enum { NONE, FLUSH, FLUSH_DATASET, REOPEN_DATASET, REOPEN_FILE, REFRESH, STORAGE_SIZE, FILE_SIZE, ATTRIBUTE, UNLINK };
static const char *BARRIERS[] = {"none",    "flush",        "flush_dataset", "reopen_dataset", "reopen_file",
                                 "refresh", "storage_size", "file_size",     "attribute",      "unlink", NULL};

static void barrier(int kind, int i, unsigned intent) {
    hsize_t size;
    switch (kind) {
    case FLUSH: MUST(H5Fflush(file, H5F_SCOPE_LOCAL)); break;
    case FLUSH_DATASET: MUST(H5Dflush(datasets[i])); break;
    case REOPEN_DATASET: MUST(H5Dclose(datasets[i])), datasets[i] = MUST(H5Dopen2(file, name_of(i), H5P_DEFAULT)); break;
    case REOPEN_FILE: close_all(), open_all(intent); break;
    case REFRESH: MUST(H5Drefresh(datasets[i])); break;
    case STORAGE_SIZE: H5Dget_storage_size(datasets[i]); break;
    case FILE_SIZE: MUST(H5Fget_filesize(file, &size)); break;
    case ATTRIBUTE: MUST(H5Aexists(datasets[i], "units")); break;
    case UNLINK:
        MUST(H5Lcreate_soft("d0", file, "link", H5P_DEFAULT, H5P_DEFAULT)), MUST(H5Ldelete(file, "link", H5P_DEFAULT));
    }
}

enum { FORWARD, BACKWARD, STRIDED, BATCHES, RANDOM, HOT, DRIFT };
static const char *ORDERS[] = {"forward", "backward", "strided", "batches", "random", "hot", "drift", NULL};

/* The block that a dataset's n-th call takes, of `blocks`. */
static uint64_t position(int order, uint64_t n, uint64_t blocks) {
    switch (order) {
    case FORWARD: return n % blocks;
    case BACKWARD: return blocks - 1 - n % blocks;
    case STRIDED: return n * (blocks / 37 + 3) % blocks;
    case BATCHES: return ((n / 16 * 0x9e3779b97f4a7c15 >> 20) + n % 16) % blocks;
    case RANDOM: return draw() % blocks;
    case HOT: return draw() % (draw() % 10 ? blocks / 50 + 1 : blocks);
    default: return n < 2000 ? n % 4 % blocks : draw() % blocks;
    }
}

static void play(void) {
    long calls = number("calls"), writes = number("writes"), every = number("every"), stay = number("stay"), made;
    int order = choice("order", ORDERS), kind = choice("barrier", BARRIERS);
    unsigned intent = writes ? H5F_ACC_RDWR : H5F_ACC_RDONLY;
    size_t bytes = volume(block) * element;
    unsigned char *source = values(volume(block) + 4096), *target = memset(malloc(bytes), 1, bytes);
    uint64_t *turns = calloc(count, sizeof *turns);
    hsize_t across[MAX_RANK], origin[MAX_RANK];
    for (int d = 0; d < rank; d++) across[d] = shape[d] / block[d];
    hid_t in_file = H5Screate_simple(rank, shape, NULL), in_memory = H5Screate_simple(rank, block, NULL);

    double start = now(), limit = number("ms") / 1e3;
    open_all(intent);
    for (made = 0; made < calls && !(limit && made && now() - start > limit); made++) {
        int i = made / stay % count;
        uint64_t at = position(order, turns[i]++, volume(across));
        for (int d = rank - 1; d >= 0; at /= across[d--]) origin[d] = at % across[d] * block[d];
        MUST(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, origin, NULL, block, NULL));
        if ((long)(draw() % 100) < writes) {
            MUST(H5Dwrite(datasets[i], type, in_memory, in_file, H5P_DEFAULT, source + draw() % 4096 * element));
        } else {
            MUST(H5Dread(datasets[i], type, in_memory, in_file, H5P_DEFAULT, target));
            absorb(target, bytes, bytes / 8 | 1);
        }
        if ((made + 1) % every == 0) barrier(kind, i, intent);
    }
    close_all();
    double seconds = now() - start;

    long peak = 0;
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %ld", &peak);
    printf("%ld %f %lu %ld\n", made, seconds, digest, peak);
}

static hid_t integer(size_t bytes) {
    return bytes == 1 ? H5T_NATIVE_UINT8 : bytes == 2 ? H5T_NATIVE_UINT16 : bytes == 4 ? H5T_NATIVE_UINT32 : H5T_NATIVE_UINT64;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    arguments = argv + 2;
    rank = dimensions("shape", shape), dimensions("chunk", chunk), dimensions("block", block);
    element = number("in_memory"), count = number("datasets"), datasets = calloc(count, sizeof *datasets);
    type = integer(element), stored_type = integer(number("element"));
    (!strcmp(argv[1], "make") ? make : !strcmp(argv[1], "check") ? check : play)();
    return 0;
}
