/* Stands in front of the OpenCL loader, which it is linked to, and has the fault that FAULT names:
 *
 * doubles  the device has none               wrong   a bit of every result is flipped
 * memory   large buffers cannot be made      compile nothing compiles from source
 * launch   kernels fail once `broken` is set read    results cannot be fetched once it is
 * fused    the compiler fuses operations
 *
 * It also keeps the most device memory that was ever held in `peak_bytes`.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, DOUBLE_FP_CONFIG = 0x1032, MEMORY_SIZE = 0x1102 };

volatile int broken;
atomic_long held_bytes, peak_bytes;

int clGetMemObjectInfo(void *buffer, unsigned name, size_t room, void *value, size_t *size);

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int has(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

int clGetDeviceInfo(void *device, unsigned name, size_t room, void *value, size_t *size) {
    int status = REAL(clGetDeviceInfo)(device, name, room, value, size);
    if (has("doubles") && name == DOUBLE_FP_CONFIG && value) memset(value, 0, room);
    return status;
}

void *clCreateBuffer(void *context, uint64_t flags, size_t size, void *host, int *status) {
    if (has("memory") && size >= 1 << 20) return *status = ALLOCATION_FAILURE, NULL;
    long held = held_bytes += size;
    if (held > peak_bytes) peak_bytes = held;
    return REAL(clCreateBuffer)(context, flags, size, host, status);
}

int clReleaseMemObject(void *buffer) {
    size_t size = 0;
    clGetMemObjectInfo(buffer, MEMORY_SIZE, sizeof size, &size, NULL);
    held_bytes -= size;
    return REAL(clReleaseMemObject)(buffer);
}

void *clCreateProgramWithSource(void *context, unsigned count, char **sources, size_t *lengths, int *status) {
    if (has("compile")) return *status = OUT_OF_RESOURCES, NULL;
    if (has("fused")) {
        char *changed = strndup(sources[0], lengths[0]);
        memcpy(strstr(changed, "FP_CONTRACT OFF"), "FP_CONTRACT ON ", 15);
        return REAL(clCreateProgramWithSource)(context, 1, &changed, lengths, status);
    }
    return REAL(clCreateProgramWithSource)(context, count, sources, lengths, status);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned rank, void *offset, void *all, void *group,
                           unsigned waits, void *list, void *event) {
    if (has("launch") && broken) return OUT_OF_RESOURCES;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, all, group, waits, list, event);
}

int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocking, size_t at, size_t size, char *to, unsigned waits,
                        void *list, void *event) {
    int is_result = !blocking;
    if (has("read") && broken && is_result) return memset(to, 0x55, size), OUT_OF_RESOURCES;
    int status = REAL(clEnqueueReadBuffer)(queue, buffer, 1, at, size, to, waits, list, event);
    if (has("wrong") && is_result) to[size / 2] ^= 4;
    return status;
}
