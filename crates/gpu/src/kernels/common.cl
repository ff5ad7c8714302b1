// OpenCL C 1.2, with no sub-groups and no barrier across groups. BITS is 32 or 64.
//
// Every kernel has groups of GROUP items along the first dimension, and a batch's chunks along the second. No barrier is
// under a condition.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF

#if BITS == 32
typedef float real;
typedef uint word;
typedef int signed_word;
#define as_real as_float
#define as_word as_uint
#define as_signed as_int
#define to_real convert_float_rte
#else
typedef double real;
typedef ulong word;
typedef long signed_word;
#define as_real as_double
#define as_word as_ulong
#define as_signed as_long
#define to_real convert_double_rte
#endif

#define GROUP 256
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define ITEM ((uint)get_local_id(0))
#define CHUNK ((uint)get_group_id(1))
// The group's number within its chunk, how many a chunk has, and the group's number within the batch.
#define PART ((uint)get_group_id(0))
#define PARTS ((uint)get_num_groups(0))
#define PLACE (CHUNK * PARTS + PART)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

// The sum of what the group's earlier items give. Every item must call it.
ulong sum_before(__local ulong *sums, ulong own) {
    sums[ITEM] = own;
    SYNC();
    if (ITEM < 16)
        for (uint i = 16 * ITEM + 1; i < 16 * ITEM + 16; i++) sums[i] += sums[i - 1];
    SYNC();
    ulong sum = sums[ITEM] - own;
    for (uint row = 0; row < ITEM / 16; row++) sum += sums[16 * row + 15];
    return sum;
}

// Replaces each of a chunk's numbers by the sum of those before it. One group does a chunk.
KERNEL scan(__global ulong *numbers, uint count, __global ulong *totals) {
    __local ulong sums[GROUP];
    uint span = (count + GROUP - 1) / GROUP, first = min(ITEM * span, count), end = min(first + span, count);
    __global ulong *own = numbers + CHUNK * count;
    ulong sum = 0;
    for (uint i = first; i < end; i++) sum += own[i];
    sum = sum_before(sums, sum);
    for (uint i = first; i < end; i++) {
        ulong number = own[i];
        own[i] = sum;
        sum += number;
    }
    if (ITEM == GROUP - 1) totals[CHUNK] = sum;
}
