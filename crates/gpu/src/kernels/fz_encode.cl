// quantise and inherit give every value a code. pack runs twice: to measure each block and, after a scan, to write it.

#define LIMIT (BITS == 32 ? 2147483648.0 : 1125899906842624.0)

word code_of(word bits, double bound, double step, double inverse, double fill, double sentinel) {
    double value = as_real(bits), rounded = value * inverse + ROUNDER, code = rounded - ROUNDER;
    double rebuilt = to_real(code * step);
    bool is_close = fabs(code) < LIMIT && fabs(value - rebuilt) < bound;
    bool is_stable = rebuilt * inverse + ROUNDER == rounded;
    bool is_ordinary = value != fill && value != sentinel && rebuilt != fill && rebuilt != sentinel;
    return is_close && is_stable && is_ordinary ? (word)(as_ulong(rounded) - as_ulong(ROUNDER)) : ESCAPE;
}

// An escape takes the code before it. Those at the start of a block stay ESCAPE, and stand for its inherited code.
// `escaped` comes with the values marked that must escape.
KERNEL fz_quantise(__global const word *raw, __global word *codes, __global uchar *escaped, __global word *lasts,
                   uint len, double bound, double step, double inverse, double fill, double sentinel) {
    __local word staged[STAGED(BLOCK)], tails[GROUP];
    for (uint i = ITEM; i < BLOCK; i += GROUP) {
        word code = code_of(raw[PLACE * BLOCK + i], bound, step, inverse, fill, sentinel);
        code = escaped[PLACE * GROUP + i / 8] >> i % 8 & 1 ? ESCAPE : code;
        staged[STAGED(i)] = PART * BLOCK + i < len ? code : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    word latest = ESCAPE;
    uint flags = 0;
    for (uint k = 0; k < 8; k++) {
        word code = staged[STAGED(8 * ITEM + k)];
        flags |= (uint)(code == ESCAPE) << k;
        latest = code == ESCAPE ? latest : code;
    }
    tails[ITEM] = latest;
    escaped[PLACE * GROUP + ITEM] = flags;
    SYNC();
    if (flags != 0) {
        latest = ESCAPE;
        for (uint item = ITEM; (flags & 1) && item > 0 && latest == ESCAPE; item--) latest = tails[item - 1];
        for (uint k = 0; k < 8; k++) {
            latest = flags >> k & 1 ? latest : staged[STAGED(8 * ITEM + k)];
            staged[STAGED(8 * ITEM + k)] = latest;
        }
    }
    SYNC();
    for (uint i = ITEM; i < BLOCK; i += GROUP) codes[PLACE * BLOCK + i] = staged[STAGED(i)];
    if (ITEM == 0) lasts[PLACE] = staged[STAGED(BLOCK - 1)];
}

// An item for each block finds the last code before it.
KERNEL fz_inherit(__global const word *lasts, __global word *inherited, uint blocks) {
    uint block = get_global_id(0);
    if (block >= blocks) return;
    word code = ESCAPE;
    for (uint other = block; other > 0 && code == ESCAPE; other--) code = lasts[CHUNK * blocks + other - 1];
    inherited[CHUNK * blocks + block] = code == ESCAPE ? 0 : code;
}

// The differences along each axis, multiplied out: every corner of the cell, with alternating signs.
word residual_at(__global const word *codes, __global const word *inherited, int i, uint axes, int row, int plane) {
    word sum = 0;
    for (uint corner = 0; corner < 8; corner++) {
        int at = i - (int)(corner & 1) - (corner & 2 ? row : 0) - (corner & 4 ? plane : 0);
        if ((corner & ~axes) == 0 && at >= 0) {
            word code = codes[at] == ESCAPE ? inherited[at / BLOCK] : codes[at];
            sum += popcount(corner) & 1 ? -code : code;
        }
    }
    return sum << 1 ^ -(sum >> (BITS - 1));
}

// Marks those of this item's escapes that differ from the one before them in the block.
uint changes_in(__global const word *raw, __global const uchar *escaped) {
    uint flags = escaped[ITEM], changes = 0;
    int previous = -1;
    for (uint item = ITEM; flags != 0 && item > 0 && previous < 0; item--)
        if (escaped[item - 1] != 0) previous = 8 * (item - 1) + 31 - clz((uint)escaped[item - 1]);
    for (uint k = 0; k < 8; k++)
        if (flags >> k & 1) {
            changes |= (uint)(previous < 0 || raw[previous] != raw[8 * ITEM + k]) << k;
            previous = 8 * ITEM + k;
        }
    return changes;
}

// `places` is given each block's length or, with `writing`, has where it goes. A body over `room` bytes is not written.
KERNEL fz_pack(__global const word *raw, __global const word *codes, __global const uchar *escaped,
               __global const word *inherited, __global const uchar *all_axes, uint len, uint row, uint plane,
               __global ulong *places, __global const ulong *totals, __global uchar *bodies, uint room, uint writing) {
    __local word staged[STAGED(BLOCK)], occupied[GROUP];
    __local ulong sums[GROUP];
    __local uchar marks[2][GROUP];
    __local Sparse sparse[PLANES];
    // `starts` has each plane's length at first, and ends with where the escapes' values start.
    __local uint groups[PLANES], starts[PLANES + 1], width, whole, listed, length;

    for (uint i = ITEM; i < BLOCK; i += GROUP) {
        uint at = PART * BLOCK + i, first = CHUNK * PARTS;
        staged[STAGED(i)] =
            at < len ? residual_at(codes + first * BLOCK, inherited + first, at, all_axes[CHUNK], row, plane) : 0;
    }
    SYNC();
    // A bit of this is set if the item's byte of that plane is not zero.
    word any = 0;
    for (uint k = 0; k < 8; k++) any |= staged[STAGED(8 * ITEM + k)];
    occupied[ITEM] = any;
    __global const uchar *flags = escaped + PLACE * GROUP;
    uint changes = changes_in(raw + PLACE * BLOCK, flags);
    marks[0][ITEM] = flags[ITEM] ^ (flags[ITEM] << 1 | (ITEM > 0 ? flags[ITEM - 1] >> 7 : 0));
    marks[1][ITEM] = changes;
    uint listed_before = sum_before(sums, popcount(changes));
    if (ITEM == GROUP - 1) listed = listed_before + popcount(changes);
    for (uint n = ITEM; n < 32 * PLANES; n += GROUP) {
        uint p = n / 32, mask = 0;
        for (uint k = 0, item = n % 32 * 8; k < 8; k++, item++)
            mask |= (p < BITS ? (uint)(occupied[item] >> p) & 1 : marks[p - BITS][item] != 0) << k;
        sparse[p].masks[n % 32] = mask;
    }
    SYNC();
    if (ITEM < PLANES) {
        uint present = 0, count = 0;
        for (uint g = 0; g < 32; g++) {
            sparse[ITEM].before[g] = count;
            count += popcount((uint)sparse[ITEM].masks[g]);
            present |= (uint)(sparse[ITEM].masks[g] != 0) << g;
        }
        groups[ITEM] = present;
        starts[ITEM] = 4 + popcount(present) + count;
    }
    SYNC();
    if (ITEM == 0) {
        uint planes = BITS, dense = 0, at = 2;
        while (planes > 0 && groups[planes - 1] == 0) planes--;
        while (dense < planes && starts[dense] >= GROUP) dense++;
        for (uint p = 0; p < PLANES; p++) {
            uint size = p < dense ? GROUP : p < planes || (p >= BITS && listed > 0) ? starts[p] : 0;
            starts[p] = at;
            at += size;
        }
        starts[PLANES] = at;
        width = planes;
        whole = dense;
        length = at == 2 ? 0 : at + listed * (BITS / 8);
        if (!writing) places[PLACE] = length;
    }
    SYNC();
    if (!writing || 2 * PARTS + totals[CHUNK] > room) return;

    __global uchar *body = bodies + CHUNK * room, *block = body + 2 * PARTS + places[PLACE];
    if (ITEM < 2) body[2 * PART + ITEM] = length >> 8 * ITEM;
    if (ITEM < 2 && length > 0) block[ITEM] = ITEM == 1 ? whole : width | (listed > 0 ? HAS_ESCAPES : 0);
    word residuals[8];
    for (uint k = 0; k < 8; k++) residuals[k] = staged[STAGED(8 * ITEM + k)];
    for (uint n = 0; n < width + (listed > 0 ? 2 : 0); n++) {
        uint p = n < width ? n : BITS + n - width, byte = 0;
        if (p < BITS)
            for (uint k = 0; k < 8; k++) byte |= ((uint)(residuals[k] >> p) & 1) << k;
        else
            byte = marks[p - BITS][ITEM];
        __global uchar *to = block + starts[p];
        if (p < whole) {
            to[ITEM] = byte;
            continue;
        }
        uint mask = sparse[p].masks[ITEM / 8];
        if (ITEM < 4) to[ITEM] = groups[p] >> 8 * ITEM;
        if (ITEM % 8 == 0 && mask != 0) to[4 + popcount(groups[p] & BELOW(ITEM / 8))] = mask;
        if (byte != 0) to[4 + popcount(groups[p]) + rank_in(&sparse[p])] = byte;
    }
    __global uchar *to = block + starts[PLANES] + listed_before * (BITS / 8);
    for (uint k = 0; k < 8; k++)
        for (uint i = 0; (changes >> k & 1) && i < BITS; i += 8) *to++ = raw[PLACE * BLOCK + 8 * ITEM + k] >> i;
}
