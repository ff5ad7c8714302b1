/* Calls h5jet_enable, and only then loads the library that its first argument names, and runs that library's main. */
#include <dlfcn.h>
#include <h5jet.h>

int main(int argc, char **argv) {
    if (h5jet_enable() != 0) return 1;
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_LAZY), "main");
    return run(argc - 1, argv + 1);
}
