// What FZ's encoder and decoder share. docs/internals/fz-format.md has the format.
//
// A group has one block, and each item eight values in a row, which make one byte of every plane. Global memory is gone
// through a group's width at a time, by way of local memory. Each chunk's arrays are padded to whole blocks.

#define BLOCK 2048
#define ESCAPE ((word)1 << (BITS - 1))
#define HAS_ESCAPES 0x80
// Adding this rounds a double to an integer, which is left in its low bits.
#define ROUNDER 6755399441055744.0
// After the bit planes come the two of the escapes.
#define EDGES BITS
#define CHANGES (BITS + 1)
#define PLANES (BITS + 2)
// A value's place in local memory, skewed so that items which step by eight use different banks.
#define STAGED(i) ((i) + (i) / 32)
#define BELOW(bit) ((1u << (bit)) - 1)

// Where the bytes of a sparse plane are: a mask for each eight items, and how many bytes lie before those.
typedef struct {
    uchar masks[32], before[32];
} Sparse;

uint rank_in(__local const Sparse *plane) {
    return plane->before[ITEM / 8] + popcount(plane->masks[ITEM / 8] & BELOW(ITEM % 8));
}
