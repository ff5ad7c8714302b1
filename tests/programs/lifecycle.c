/* Writes dataset x to x.h5, and ends in the way that the argument names. "verify" reads the file back. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *how;
static hid_t file;

static int is(const char *word) { return strcmp(how, word) == 0; }

static herr_t verify(hid_t group, const char *name, const H5L_info_t *info, void *unused) {
    hid_t dataset = OK(H5Dopen2(group, name, H5P_DEFAULT));
    visit_frames(dataset, 0);
    printf("%s\n", name);
    return H5Dclose(dataset);
}

static void *write_and_close(void *name) {
    hid_t dataset = create(file, name);
    visit_frames(dataset, 1);
    OK(H5Dclose(dataset));
    return NULL;
}

int main(int argc, char **argv) {
    how = argv[1];
    if (is("verify")) {
        file = OK(H5Fopen("x.h5", H5F_ACC_RDONLY, H5P_DEFAULT));
        return H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, NULL, verify, NULL) < 0;
    }
    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS));
    OK(H5Pset_fclose_degree(access, is("strong") ? H5F_CLOSE_STRONG : is("semi") ? H5F_CLOSE_SEMI : H5F_CLOSE_WEAK));
    file = OK(H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
    /* One dataset is closed while its chunks are held, and one stays open. */
    write_and_close("closed");
    hid_t dataset = create(file, "x");
    if (is("weak")) OK(H5Fclose(file));
    visit_frames(dataset, 1);

    if (is("exit")) exit(0);
    if (is("kill")) {
        OK(H5Fflush(file, H5F_SCOPE_LOCAL));
        raise(SIGKILL);
    }
    if (is("h5close")) {
        OK(H5close());
        file = OK(H5Fopen("x.h5", H5F_ACC_RDWR, H5P_DEFAULT));
        write_and_close("later");
        return H5close() < 0;
    }
    if (is("fork")) {
        for (int i = 0; i < 20; i++) {
            int status = -1;
            if (OK(fork()) == 0) {
                visit_frames(dataset, 0);
                verify(file, "closed", NULL, NULL);
                _Exit(0);
            }
            visit_frames(dataset, 1);
            EXPECT(wait(&status) > 0 && status == 0);
        }
    }
    if (is("threads")) {
        pthread_t threads[4];
        char *names[] = {"t0", "t1", "t2", "t3"};
        /* Enough for HDF5 itself. */
        pthread_attr_t small_stack;
        pthread_attr_init(&small_stack);
        pthread_attr_setstacksize(&small_stack, 32 << 10);
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], &small_stack, write_and_close, names[i]);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    if (is("semi")) {
        H5E_BEGIN_TRY { EXPECT(H5Fclose(file) < 0); } H5E_END_TRY
    }
    if (!is("strong")) OK(H5Dclose(dataset));
    if (!is("weak")) OK(H5Fclose(file));
    /* Leave nothing for the exit handlers to put right. */
    EXPECT(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_DATASET) == 0);
    if (is("weak") || is("semi") || is("strong")) _Exit(0);
    if (is("pthread_exit")) pthread_exit(NULL);
    return 0;
}
