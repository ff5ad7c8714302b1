/* The C API, with and without the environment. It leaves dataset x in x.h5, as lifecycle.c does. */
#include "check.h"
#include <dirent.h>
#include <h5jet.h>
#include <signal.h>
#include <sys/resource.h>

#define REFUSED(call, word) EXPECT((call) == -1 && strstr(h5jet_last_error(), word))

static int values[FRAMES][WIDTH];

static h5jet_counters_t counters(void) {
    h5jet_counters_t now;
    OK(h5jet_get_counters(&now, sizeof now));
    return now;
}

static int threads_alive(void) {
    int entries = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) entries++;
    closedir(tasks);
    return entries - 2;
}

static void settings(void) {
    int threads = OK(h5jet_get_threads());
    REFUSED(h5jet_set_threads(5000), "1 to 1024");
    REFUSED(h5jet_set_memory(SIZE_MAX), "1024T");
    REFUSED(h5jet_parse_size("lots"), "512M");
    REFUSED(h5jet_parse_size(NULL), "512M");
    REFUSED(h5jet_get_counters(NULL, 8), "NULL");
    REFUSED(h5jet_report("yaml", NULL, 0), "json");
    EXPECT(h5jet_set_threads(7) == 0 && h5jet_get_threads() == 7);
    EXPECT(h5jet_set_threads(0) == 0 && h5jet_get_threads() == threads);
    EXPECT(h5jet_set_memory(h5jet_parse_size("1.5g")) == 0 && h5jet_get_memory() == 3 << 29);
    EXPECT(h5jet_set_memory(0) == 0 && h5jet_get_memory() == 256 << 20);

    /* Callers with an older and a newer header. */
    uint64_t words[20];
    memset(words, 1, sizeof words);
    EXPECT(h5jet_get_counters((h5jet_counters_t *)words, 16) == 0 && words[1] == 0 && words[2] != 0);
    EXPECT(h5jet_get_counters((h5jet_counters_t *)words, sizeof words) == 0 && words[19] == 0);
    char text[6];
    EXPECT(h5jet_report("text", text, sizeof text) == h5jet_report("text", NULL, 0) && strcmp(text, "h5jet") == 0);
}

static void access_list(void) {
    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS));
    REFUSED(h5jet_set_fapl(H5P_DEFAULT), "file access");
    OK(h5jet_set_fapl(access));
    hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access)), dataset = create(file, "x");
    /* Settings change while chunks are held. */
    for (int threads = 4; threads > 0; threads--) {
        OK(h5jet_set_threads(threads));
        OK(h5jet_set_memory(threads << 18));
        visit_frames(dataset, 1);
        visit_frames(dataset, 0);
    }
    OK(H5Dclose(dataset));
    OK(H5Fclose(file));
    EXPECT(counters().writes_accelerated == 4 * FRAMES && counters().reads_accelerated == 4 * FRAMES);
}

static void parallel_write(void) {
    hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)), dataset = create(file, "x");
    /* HDF5's cache holds older values of a chunk. */
    hid_t space = OK(H5Dget_space(dataset));
    OK(H5Sselect_elements(space, H5S_SELECT_SET, 1, (hsize_t[]){1, 1}));
    OK(H5Dwrite(dataset, H5T_NATIVE_INT, H5S_BLOCK, space, H5P_DEFAULT, (int[]){-5}));
    REFUSED(h5jet_write_parallel(file, H5T_NATIVE_INT, values, 2), "dataset");
    REFUSED(h5jet_write_parallel(dataset, space, values, 2), "datatype");
    REFUSED(h5jet_write_parallel(dataset, H5T_NATIVE_INT, NULL, 2), "error stack");
    OK(h5jet_set_threads(1));
    for (unsigned threads = 0; threads < 9; threads++) {
        uint64_t before = counters().raw_bytes;
        OK(h5jet_write_parallel(dataset, H5T_NATIVE_INT, values, threads));
        EXPECT(counters().raw_bytes - before == 20 * 2 * 16000 * sizeof(int));
        visit_frames(dataset, 0);
    }
    /* A joined thread takes a moment to leave /proc. */
    while (threads_alive() > 1) {}

    hid_t fixed = OK(H5Screate_simple(2, (hsize_t[]){FRAMES, WIDTH}, NULL));
    hid_t plain = OK(H5Dcreate_anon(file, H5T_NATIVE_INT, fixed, H5P_DEFAULT, H5P_DEFAULT));
    uint64_t forwarded = counters().writes_forwarded;
    OK(h5jet_write_parallel(plain, H5T_NATIVE_INT, values, 2));
    EXPECT(counters().writes_forwarded == forwarded + 1);
    visit_frames(plain, 0);
    EXPECT(H5Dclose(plain) >= 0 && H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
    EXPECT(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_DATASET) == 0);

    file = OK(H5Fcreate("full.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
    dataset = create(file, "x");
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){8000, RLIM_INFINITY});
    REFUSED(h5jet_write_parallel(dataset, H5T_NATIVE_INT, values, 3), "error stack");
    EXPECT(H5Eget_num(H5E_DEFAULT) > 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
}

static void enable(void) {
    for (int round = 1; round <= 2; round++) {
        EXPECT(h5jet_enable() == 1);
        hid_t file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
        visit_frames(create(file, "x"), 1);
        OK(H5close());
        EXPECT(counters().writes_accelerated == round * FRAMES);
    }
}

static void environment_after_overrides(void) {
    OK(h5jet_set_threads(3));
    OK(h5jet_set_memory(64 << 20));
    h5jet_start_report();
    EXPECT(h5jet_get_threads() == 3 && h5jet_get_memory() == 64 << 20);
    setenv("H5JET_REPORT", "late.json", 1);
    setenv("H5JET_THREADS", "5", 1);
    enable();
}

int main(int argc, char **argv) {
    for (int frame = 0; frame < FRAMES; frame++)
        for (int x = 0; x < WIDTH; x++) values[frame][x] = value(frame, x);
    OK(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
    if (strcmp(argv[1], "settings") == 0) settings();
    if (strcmp(argv[1], "access") == 0) access_list();
    if (strcmp(argv[1], "parallel") == 0) parallel_write();
    if (strcmp(argv[1], "enable") == 0) enable();
    if (strcmp(argv[1], "late") == 0) environment_after_overrides();
    return 0;
}
