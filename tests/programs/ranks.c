/* Plays the script in its first argument on every rank. A second names a rank that lacks the FLIP filter.
   Datasets hold rows of integers, and every rank keeps a model of each.

   open HOW                  old; or new, shared (with collective metadata) or latest (format), or fixed (and no growth)
   create D ROWS COLUMNS CHUNK_ROWS CHUNK_COLUMNS ALLOCATION FILTER... .
   write STAMP FAULT RANK D... .  then, for each dataset and rank: FIRST STEP ROWS LEFT COLUMNS
   check D RANK              that rank reads it all by itself; with -1, all read together
   stored D                  rank 0 prints its stored size
   resize D ROWS COLUMNS, reopen D, delete D, move D, flush, close */
#include "check.h"

enum { MOST = 4, FLIP = 300 };

static struct {
    hid_t id;
    hsize_t shape[2];
    int *model;
} datasets[MOST];
static hid_t file, together;
static int rank, ranks, fixed;
static FILE *script;

static int collectives;

int MPI_File_write_at_all(MPI_File to, MPI_Offset at, const void *from, int count, MPI_Datatype type, MPI_Status *status) {
    collectives++;
    return PMPI_File_write_at_all(to, at, from, count, type, status);
}

static const char *word(void) {
    static char text[32];
    return fscanf(script, "%31s", text) == 1 ? text : "";
}

static long number(void) { return atol(word()); }
static const char *name(int d) { return (const char *[]){"a", "b", "c", "d"}[d]; }
static size_t volume(int d) { return datasets[d].shape[0] * datasets[d].shape[1]; }

static size_t filter(unsigned flags, size_t n, const unsigned *values, size_t len, size_t *size, void **buffer) {
    for (size_t i = 0; i < len; i++) ((char *)*buffer)[i] ^= 1;
    return len;
}

/* The model of one that another program made is blank. */
static void open_dataset(int d) {
    hid_t space = OK(H5Dget_space(datasets[d].id = OK(H5Dopen2(file, name(d), H5P_DEFAULT))));
    OK(H5Sget_simple_extent_dims(space, datasets[d].shape, NULL));
    if (!datasets[d].model) datasets[d].model = calloc(volume(d), sizeof(int));
    OK(H5Sclose(space));
}

static void open_file(const char *how) {
    hid_t access = OK(H5Pcreate(H5P_FILE_ACCESS));
    OK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    OK(H5Pset_all_coll_metadata_ops(access, !strcmp(how, "shared")));
    if ((fixed = !strcmp(how, "fixed")) || !strcmp(how, "latest")) OK(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
    OK(H5Pset_coll_metadata_write(access, !strcmp(how, "shared")));
    file = OK(strcmp(how, "old") ? H5Fcreate("x.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access) : H5Fopen("x.h5", H5F_ACC_RDWR, access));
    for (int d = 0; d < MOST; d++)
        if (OK(H5Lexists(file, name(d), H5P_DEFAULT))) open_dataset(d);
    OK(H5Pclose(access));
}

static void create_dataset(int d) {
    hsize_t *shape = datasets[d].shape, chunk[2];
    shape[0] = number(), shape[1] = number(), chunk[0] = number(), chunk[1] = number();
    hid_t creation = OK(H5Pcreate(H5P_DATASET_CREATE));
    hid_t space = OK(H5Screate_simple(2, shape, (hsize_t[]){fixed ? shape[0] : H5S_UNLIMITED, shape[1]}));
    OK(H5Pset_chunk(creation, 2, chunk));
    OK(H5Pset_fill_value(creation, H5T_NATIVE_INT, &(int){-7}));
    OK(H5Pset_alloc_time(creation, number()));
    for (const char *next; strcmp(next = word(), ".");) {
        unsigned id, level, found = sscanf(next, "%u:%u", &id, &level), is_mandatory = id == FLIP || strchr(next, '!');
        OK(H5Pset_filter(creation, id, is_mandatory ? H5Z_FLAG_MANDATORY : H5Z_FLAG_OPTIONAL, found - 1, &level));
    }
    datasets[d].id = OK(H5Dcreate2(file, name(d), H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    datasets[d].model = malloc(volume(d) * sizeof(int));
    for (size_t i = 0; i < volume(d); i++) datasets[d].model[i] = -7;
    OK(H5Sclose(space));
    OK(H5Pclose(creation));
}

/* Updates the model with every rank's part, and selects this rank's. A stamp of zero writes zeros. */
static hid_t select_part(int d, unsigned stamp) {
    hid_t space = OK(H5Dget_space(datasets[d].id));
    for (int writer = 0; writer < ranks; writer++) {
        hsize_t first = number(), step = number(), rows = number(), left = number(), columns = number();
        for (unsigned y = first; y < first + step * rows; y += step)
            for (unsigned x = left; x < left + columns; x++)
                datasets[d].model[y * datasets[d].shape[1] + x] = stamp ? stamp * 100000 + y * 7 + x * x / 64 % 251 : 0;
        hsize_t start[] = {first, left}, stride[] = {step, 1}, count[] = {rows, columns};
        if (writer == rank)
            OK(rows * columns ? H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, count, NULL) : H5Sselect_none(space));
    }
    return space;
}

/* With a fault on one rank, each prints what its call returned. */
static void write_datasets(void) {
    char fault[32];
    int stamp = number(), faulty = (strcpy(fault, word()), number()) == rank, count = 0, which[MOST];
    hid_t ids[MOST], types[MOST], spaces[MOST], memory[MOST];
    const void *buffers[MOST];
    for (const char *next; strcmp(next = word(), ".");) which[count++] = atoi(next);
    for (int i = 0; i < count; i++) {
        ids[i] = datasets[which[i]].id, types[i] = H5T_NATIVE_INT, buffers[i] = datasets[which[i]].model;
        memory[i] = spaces[i] = select_part(which[i], stamp);
    }
    if (faulty && !strcmp(fault, "outside")) OK(H5Soffset_simple(spaces[0], (hssize_t[]){1 << 20, 0}));
    if (faulty && !strcmp(fault, "count")) memory[0] = OK(H5Screate(H5S_SCALAR));
    if (faulty && !strcmp(fault, "null")) buffers[0] = NULL;
    if (faulty && !strcmp(fault, "type")) types[0] = H5T_C_S1;
    herr_t status = H5Dwrite_multi(count, ids, types, memory, spaces, together, buffers);
    if (strcmp(fault, "none")) printf("%d\n", status), fflush(stdout);
    else OK(status);
    for (int i = 0; i < count; i++) OK(H5Sclose(spaces[i]));
}

static void check(int d) {
    int reader = number(), *found = malloc(volume(d) * sizeof *found);
    MPI_Barrier(MPI_COMM_WORLD);
    if (reader == rank || reader < 0) {
        OK(H5Dread(datasets[d].id, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, reader < 0 ? together : H5P_DEFAULT, found));
        EXPECT(!memcmp(found, datasets[d].model, volume(d) * sizeof *found));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    free(found);
}

/* The model is right only if the columns stay as they are. */
static void resize(int d) {
    size_t before = volume(d);
    datasets[d].shape[0] = number(), datasets[d].shape[1] = number();
    OK(H5Dset_extent(datasets[d].id, datasets[d].shape));
    datasets[d].model = realloc(datasets[d].model, volume(d) * sizeof(int));
    for (size_t i = before; i < volume(d); i++) datasets[d].model[i] = -7;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    EXPECT(script = fopen(argv[1], "r"));
    if (argc < 3 || atoi(argv[2]) != rank) OK(H5Zregister(&(H5Z_class2_t){H5Z_CLASS_T_VERS, FLIP, 1, 1, "flip", NULL, NULL, filter}));
    OK(H5Pset_dxpl_mpio(together = OK(H5Pcreate(H5P_DATASET_XFER)), H5FD_MPIO_COLLECTIVE));
    for (char command[32]; *strcpy(command, word());) {
        int d;
        if (!strcmp(command, "open")) open_file(word());
        else if (!strcmp(command, "create")) create_dataset(number());
        else if (!strcmp(command, "write")) write_datasets();
        else if (!strcmp(command, "check")) check(number());
        else if (!strcmp(command, "resize")) resize(number());
        else if (!strcmp(command, "individual")) OK(H5Pset_dxpl_mpio_collective_opt(together, H5FD_MPIO_INDIVIDUAL_IO));
        else if (!strcmp(command, "collectives")) printf("%d\n", collectives), fflush(stdout);
        else if (!strcmp(command, "flush")) OK(H5Fflush(file, H5F_SCOPE_GLOBAL));
        else if (!strcmp(command, "stored")) {
            hsize_t size = H5Dget_storage_size(datasets[number()].id);
            if (rank == 0) printf("%lu\n", (unsigned long)size);
        } else if (!strcmp(command, "reopen")) {
            OK(H5Dclose(datasets[d = number()].id));
            open_dataset(d);
        } else if (!strcmp(command, "move")) {
            d = number();
            OK(H5Lmove(file, name(d), file, name(MOST - 1), H5P_DEFAULT, H5P_DEFAULT));
            datasets[MOST - 1] = datasets[d], datasets[d].model = NULL;
        } else if (!strcmp(command, "delete")) {
            OK(H5Dclose(datasets[d = number()].id));
            OK(H5Ldelete(file, name(d), H5P_DEFAULT));
            datasets[d].model = NULL;
        } else {
            EXPECT(!strcmp(command, "close"));
            for (d = 0; d < MOST; d++)
                if (datasets[d].model) OK(H5Dclose(datasets[d].id));
            OK(H5Fclose(file));
        }
    }
    return MPI_Finalize();
}
