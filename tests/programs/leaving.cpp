// leaving HOW WHERE: leaves an HDF5 call without returning from it, and then flushes the file.
#include <hdf5.h>
#include <pthread.h>

#include <cstdio>
#include <string>
#include <vector>

static std::string how, where;
static hid_t file, chunked, contiguous;
static std::vector<int> values(1 << 22, 1000);

static herr_t leave() {
    if (how == "throw") throw how;
    if (how == "exit") pthread_exit(nullptr);
    pthread_cancel(pthread_self());
    pthread_testcancel();
    return 0;
}

static void *call(void *) {
    std::vector<int> found(values.size());
    if (where == "links") H5Literate2(file, H5_INDEX_NAME, H5_ITER_INC, nullptr, [](auto...) { return leave(); }, nullptr);
    if (where == "objects") H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, [](auto...) { return leave(); }, nullptr, 0);
    // The thread has no cancellation point but those inside HDF5.
    for (int round = 0; where == "contiguous" || where == "chunked"; round++) {
        if (round == 2) pthread_cancel(pthread_self());
        H5Dread(where == "chunked" ? chunked : contiguous, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, found.data());
    }
    std::puts("returned");
    return nullptr;
}

static void *start_hdf5(void *) {
    pthread_cancel(pthread_self());
    H5open();
    return nullptr;
}

int main(int, char **argv) {
    how = argv[1], where = argv[2];
    pthread_t thread;
    if (where == "start") {
        pthread_create(&thread, nullptr, start_hdf5, nullptr);
        pthread_join(thread, nullptr);
    }
    hsize_t length = values.size(), chunk = 1 << 16;
    hid_t space = H5Screate_simple(1, &length, nullptr), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 1, &chunk);
    H5Pset_deflate(creation, 1);
    file = H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    chunked = H5Dcreate2(file, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    contiguous = H5Dcreate2(file, "y", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    for (hid_t dataset : {chunked, contiguous}) H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data());
    if (where == "chunked") H5Fflush(file, H5F_SCOPE_LOCAL);
    if (how == "throw") {
        try {
            call(nullptr);
        } catch (const std::string &) {
        }
    } else if (where != "start") {
        pthread_create(&thread, nullptr, call, nullptr);
        pthread_join(thread, nullptr);
    }
    std::printf("flushed %d\n", H5Fflush(file, H5F_SCOPE_GLOBAL));
}
