// unpack gives residuals, summed within the block if the last axis is predicted; a scan and carry complete those sums.
// columns runs twice for each other axis, and rebuild gives the values.

// A damaged block can name any place, and is read as if zeros followed it.
uint byte_at(__global const uchar *bodies, uint at, uint end) { return at < end ? bodies[at] : 0; }

// `bounds` has where each block starts and ends. Escapes go straight to `raw`. Any flaw sets the chunk's `declined`.
KERNEL fz_unpack(__global const uchar *bodies, __global const uint2 *bounds, __global const uchar *all_axes, uint len,
                 __global word *codes, __global ulong *block_sums, __global uchar *escaped, __global word *raw,
                 __global uint *declined) {
    __local word staged[STAGED(BLOCK)];
    __local ulong sums[GROUP], counts[GROUP];
    __local Sparse sparse[PLANES];
    __local uint starts[PLANES + 1], width, whole, has_escapes;
    uint end = bounds[PLACE].y;

    if (ITEM == 0) {
        uint at = bounds[PLACE].x, first = byte_at(bodies, at, end), dense = byte_at(bodies, at + 1, end);
        uint planes = first & ~HAS_ESCAPES;
        if (planes > BITS || dense > planes) {
            declined[CHUNK] = 1;
            planes = dense = 0;
        }
        at += at < end ? 2 : 0;
        for (uint n = 0; n < planes + (first & HAS_ESCAPES ? 2 : 0); n++) {
            uint p = n < planes ? n : BITS + n - planes, count = p < dense ? GROUP : 0;
            if (p >= dense) {
                uint groups = 0;
                for (uint i = 0; i < 32; i += 8) groups |= byte_at(bodies, at++, end) << i;
                for (uint g = 0; g < 32; g++) {
                    uint mask = groups >> g & 1 ? byte_at(bodies, at++, end) : 0;
                    sparse[p].masks[g] = mask;
                    sparse[p].before[g] = count;
                    count += popcount(mask);
                }
            }
            starts[p] = at;
            at += count;
        }
        starts[PLANES] = at;
        width = planes;
        whole = dense;
        has_escapes = first & HAS_ESCAPES;
    }
    SYNC();
    word words[8] = {0, 0, 0, 0, 0, 0, 0, 0};
    uint edges = 0, changes = 0;
    for (uint n = 0; n < width + (has_escapes ? 2 : 0); n++) {
        uint p = n < width ? n : BITS + n - width, byte = 0;
        if (p < whole)
            byte = byte_at(bodies, starts[p] + ITEM, end);
        else if (sparse[p].masks[ITEM / 8] >> ITEM % 8 & 1)
            byte = byte_at(bodies, starts[p] + rank_in(&sparse[p]), end);
        if (p == EDGES)
            edges = byte;
        else if (p == CHANGES)
            changes = byte;
        else
            for (uint k = 0; k < 8; k++) words[k] |= (word)(byte >> k & 1) << p;
    }
    word sum = 0, summing = all_axes[CHUNK] & 1 ? ~(word)0 : 0;
    for (uint k = 0; k < 8; k++) {
        staged[STAGED(8 * ITEM + k)] = sum + (words[k] >> 1 ^ -(words[k] & 1));
        sum = staged[STAGED(8 * ITEM + k)] & summing;
    }
    word earlier = sum_before(sums, sum);
    for (uint k = 0; k < 8; k++) staged[STAGED(8 * ITEM + k)] += earlier;
    if (ITEM == GROUP - 1) block_sums[PLACE] = earlier + sum;

    uint marks_before = sum_before(counts, popcount(changes) << 16 | popcount(edges));
    uint inside = marks_before & 1, listed = marks_before >> 16, flags = 0;
    for (uint k = 0; k < 8; k++) {
        inside ^= edges >> k & 1;
        listed += changes >> k & 1;
        flags |= inside << k;
        if (inside ? listed == 0 || PART * BLOCK + 8 * ITEM + k >= len : changes >> k & 1) declined[CHUNK] = 1;
        if (inside && listed > 0) {
            word value = 0;
            for (uint i = 0, at = starts[PLANES] + (listed - 1) * (BITS / 8); i < BITS; i += 8, at++)
                value |= (word)byte_at(bodies, at, end) << i;
            raw[PLACE * BLOCK + 8 * ITEM + k] = value;
        }
    }
    escaped[PLACE * GROUP + ITEM] = flags;
    if (ITEM == GROUP - 1 && starts[PLANES] + listed * (BITS / 8) != end) declined[CHUNK] = 1;
    for (uint i = ITEM; i < BLOCK; i += GROUP) codes[PLACE * BLOCK + i] = staged[STAGED(i)];
}

KERNEL fz_carry(__global word *codes, __global const ulong *sums_before) {
    word carry = sums_before[PLACE];
    for (uint i = ITEM; carry != 0 && i < BLOCK; i += GROUP) codes[PLACE * BLOCK + i] += carry;
}

// The chunk is rows of `stride` values, in bands of `depth` rows. An item has one column of one band. It gives its
// column's sum to `band_sums` or, with `writing`, adds those above it and makes the running sums.
KERNEL fz_columns(__global word *codes, __global const uchar *all_axes, uint axis, uint len, uint pitch, uint stride,
                  uint depth, __global word *band_sums, uint bands, uint writing) {
    uint band = get_global_id(0) / stride, column = get_global_id(0) % stride;
    // Nothing lies below the last band.
    if (!(all_axes[CHUNK] & axis) || band + !writing >= bands) return;
    __global word *own = codes + CHUNK * pitch, *above = band_sums + CHUNK * (bands - 1) * stride + column;
    word sum = 0;
    for (uint other = 0; writing && other < band; other++) sum += above[other * stride];
    for (uint row = 0, i = band * depth * stride + column; row < depth && i < len; row++, i += stride) {
        sum += own[i];
        if (writing) own[i] = sum;
    }
    if (!writing) above[band * stride] = sum;
}

KERNEL fz_rebuild(__global const word *codes, __global const uchar *escaped, __global word *raw, double step) {
    for (uint i = PLACE * BLOCK + ITEM; i < (PLACE + 1) * BLOCK; i += GROUP) {
#if BITS == 32
        double code = as_int(codes[i]);
#else
        // As on the CPU, also for codes that no encoder makes.
        double code = as_double(as_ulong(ROUNDER) + codes[i]) - ROUNDER;
#endif
        if (!(escaped[i / 8] >> i % 8 & 1)) raw[i] = as_word(to_real(code * step));
    }
}
