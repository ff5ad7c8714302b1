// ZFP's lossy coding of floats, in RANK dimensions. An item has one block, and its neighbours the next along x.

#define SIZE (1 << 2 * RANK)
#define EXPONENT_BITS (BITS == 32 ? 8 : 11)
#define BIAS ((1 << (EXPONENT_BITS - 1)) - 1)
// Below this exponent, the scale that makes integers of a block would overflow.
#define TINY (BITS - 2 - BIAS)
#define NEGABINARY ((word)0xaaaaaaaaaaaaaaaaul)

// The coefficients, from low frequencies to high.
__constant uchar ORDER[SIZE] = {
#if RANK == 1
    0, 1, 2, 3
#elif RANK == 2
    0, 1, 4, 5, 2, 8, 6, 9, 3, 12, 10, 7, 13, 11, 14, 15
#else
    0,  1,  4,  16, 20, 17, 5,  2,  8,  32, 21, 6,  18, 24, 9,  33, 36, 3,  12, 48, 22, 25,
    37, 40, 34, 10, 7,  19, 28, 13, 49, 52, 41, 38, 26, 23, 29, 53, 11, 35, 44, 14, 50, 56,
    42, 27, 39, 45, 30, 54, 57, 60, 51, 15, 43, 46, 58, 61, 55, 31, 62, 59, 47, 63
#endif
};

uint4 corner_of(uint block, uint4 shape) {
    uint across = (shape.x + 3) / 4, down = (shape.y + 3) / 4;
    return 4 * (uint4)(block % across, block / across % down, block / across / down, 0);
}

// A block that sticks out is padded with its first value, except that two are mirrored.
uint padded(uint corner, uint i, uint len) { return corner + (corner + i < len ? i : i == 2 && len - corner == 2); }

// The lowest bit plane that is coded.
int lowest_plane(int exponent, uint precision, int least_exponent) {
    return BITS - clamp(exponent - least_exponent + 2 * RANK + 2, 0, (int)min(precision, (uint)BITS));
}

word half_of(word x) { return as_word(as_signed(x) >> 1); }

// The `n`th line of four along an axis with this stride starts here.
#define LINE(n, stride) ((n) % (stride) + (n) / (stride) * (stride) * 4)

void decorrelate(word *block, uint stride) {
#pragma unroll
    for (uint n = 0; n < SIZE / 4; n++) {
        word *line = block + LINE(n, stride), a = line[0], b = line[stride], c = line[2 * stride], d = line[3 * stride];
        a = half_of(a + d), d -= a;
        c = half_of(c + b), b -= c;
        a = half_of(a + c), c -= a;
        d = half_of(d + b), b -= d;
        d += half_of(b), b -= half_of(d);
        line[0] = a, line[stride] = b, line[2 * stride] = c, line[3 * stride] = d;
    }
}

void correlate(word *block, uint stride) {
#pragma unroll
    for (uint n = 0; n < SIZE / 4; n++) {
        word *line = block + LINE(n, stride), a = line[0], b = line[stride], c = line[2 * stride], d = line[3 * stride];
        b += half_of(d), d -= half_of(b);
        b += d, d = 2 * d - b;
        c += a, a = 2 * a - c;
        b += c, c = 2 * c - b;
        d += a, a = 2 * a - d;
        line[0] = a, line[stride] = b, line[2 * stride] = c, line[3 * stride] = d;
    }
}

// A block's bits, which are cut off when `left` runs out. Blocks share words, so they are ORed into zeros.
typedef struct {
    // Null to only count.
    __global uint *words;
    uint at, left;
    ulong held;
} Writer;

// Up to 32 bits.
void put(Writer *writer, ulong bits, uint count) {
    count = min(count, writer->left);
    uint used = writer->at % 32;
    writer->held |= (bits & ((1ul << count) - 1)) << used;
    if (used + count >= 32) {
        if (writer->words) atomic_or(writer->words + writer->at / 32, (uint)writer->held);
        writer->held >>= 32;
    }
    writer->at += count;
    writer->left -= count;
}

void put_long(Writer *writer, ulong bits, uint count) {
    put(writer, bits, min(count, 32u));
    if (count > 32) put(writer, bits >> 32, count - 32);
}

// False if the block has a NaN or an infinity, or is tiny.
bool encode_block(Writer *writer, __global const word *raw, uint4 corner, uint4 shape, uint precision,
                  int least_exponent) {
    word block[SIZE], largest = 0;
#pragma unroll
    for (uint i = 0; i < SIZE; i++) {
        uint row = padded(corner.z, i / 16, shape.z) * shape.y + padded(corner.y, i / 4 % 4, shape.y);
        block[i] = raw[row * shape.x + padded(corner.x, i % 4, shape.x)];
        largest = max(largest, block[i] << 1);
    }
    int biased = largest >> (BITS - EXPONENT_BITS), exponent = biased - (BIAS - 1);
    int lowest = lowest_plane(exponent, precision, least_exponent);
    if (biased == 2 * BIAS + 1) return false;
    if (largest == 0 || lowest == BITS) {
        put(writer, 0, 1);
        return true;
    }
    if (exponent < TINY) return false;
    put(writer, 2 * (exponent + BIAS) + 1, EXPONENT_BITS + 1);
    real scale = as_real((word)(BITS - 2 - exponent + BIAS) << (BITS - 1 - EXPONENT_BITS));
#pragma unroll
    for (uint i = 0; i < SIZE; i++) block[i] = as_word((signed_word)(scale * as_real(block[i])));
#pragma unroll
    for (uint stride = 1; stride < SIZE; stride *= 4) decorrelate(block, stride);
#pragma unroll
    for (uint i = 0; i < SIZE; i++) block[i] = (block[i] + NEGABINARY) ^ NEGABINARY;

    // The first `known` coefficients have had a bit set, and their bits go as they are. For each further one that is set
    // there is a 1, the distance to it in zeros, and a 1 that the last coefficient does without.
    uint known = 0;
    for (int p = BITS - 1; p >= lowest && writer->left > 0; p--) {
        ulong plane = 0;
#pragma unroll
        for (uint i = 0; i < SIZE; i++) plane |= (ulong)(block[ORDER[i]] >> p & 1) << i;
        put_long(writer, plane, known);
        while (known < SIZE && plane >> known != 0) {
            ulong rest = plane >> known;
            uint distance = 63 - clz(rest & -rest);
            known += distance + 1;
            put(writer, 1, 1);
            put_long(writer, 1ul << distance, distance + (known < SIZE));
        }
        if (known < SIZE) put(writer, 0, 1);
    }
    return true;
}

// `limits` is the fewest and the most bits in a block, and the precision. If the first two differ, it runs once to
// measure each block and group, and again after a scan of the groups. `streams` starts as zeros.
KERNEL zfp_encode(__global const word *raw, uint4 shape, uint blocks, uint4 limits, int least_exponent,
                  __global uint *lengths, __global ulong *places, __global uint *streams, uint room,
                  __global uint *declined, uint writing) {
    __local ulong sums[GROUP];
    uint block = get_global_id(0), own = PLACE * GROUP + ITEM, length = 0;
    bool is_fixed = limits.x == limits.y, is_right = true;
    __global const word *values = raw + CHUNK * shape.x * shape.y * shape.z;
    // The group's sum comes before the encoding or after it, and this way each barrier is met once.
    uint before = sum_before(sums, writing && !is_fixed ? lengths[own] : 0);
    if (block < blocks) {
        uint start = !writing ? 0 : is_fixed ? block * limits.x : (uint)places[PLACE] + before;
        Writer writer = {writing ? streams + CHUNK * room : 0, start, limits.y, 0};
        is_right = encode_block(&writer, values, corner_of(block, shape), shape, limits.z, least_exponent);
        if (writing && writer.held != 0) atomic_or(writer.words + writer.at / 32, (uint)writer.held);
        length = max(writer.at - start, limits.x);
    }
    if (!is_right) declined[CHUNK] = 1;
    if (!writing) lengths[own] = length;
    SYNC();
    before = sum_before(sums, length);
    if (!writing && ITEM == GROUP - 1) places[PLACE] = before + length;
}

typedef struct {
    __global const uint *words;
    uint at, left;
} Reader;

// Up to 32 bits, with zeros for those that the block has no room for. It may load the word after the stream's end.
ulong take(Reader *reader, uint count) {
    count = min(count, reader->left);
    __global const uint *from = reader->words + reader->at / 32;
    ulong bits = upsample(from[1], from[0]) >> reader->at % 32;
    reader->at += count;
    reader->left -= count;
    return bits & ((1ul << count) - 1);
}

// Only a fixed rate tells where each block starts.
KERNEL zfp_decode(__global const uint *streams, uint room, uint4 shape, uint blocks, uint4 limits, int least_exponent,
                  __global word *raw, __global uint *declined) {
    if (get_global_id(0) >= blocks) return;
    Reader reader = {streams + CHUNK * room, get_global_id(0) * limits.y, limits.y};
    word block[SIZE];
#pragma unroll
    for (uint i = 0; i < SIZE; i++) block[i] = 0;
    if (take(&reader, 1)) {
        int exponent = (int)take(&reader, EXPONENT_BITS) - BIAS, lowest = lowest_plane(exponent, limits.z, least_exponent);
        // The scale would be subnormal.
        if (exponent <= TINY) declined[CHUNK] = 1;
        uint known = 0;
        for (int p = BITS - 1; p >= lowest && reader.left > 0; p--) {
            ulong plane = take(&reader, min(known, 32u));
            if (known > 32) plane |= take(&reader, known - 32) << 32;
            while (known < SIZE && take(&reader, 1)) {
                while (known < SIZE - 1 && reader.left > 0 && !take(&reader, 1)) known++;
                plane |= 1ul << known++;
            }
#pragma unroll
            for (uint i = 0; i < SIZE; i++) block[ORDER[i]] |= (word)(plane >> i & 1) << p;
        }
#pragma unroll
        for (uint i = 0; i < SIZE; i++) block[i] = (block[i] ^ NEGABINARY) - NEGABINARY;
#pragma unroll
        for (uint stride = SIZE / 4; stride > 0; stride /= 4) correlate(block, stride);
        real scale = as_real((word)(exponent - (BITS - 2) + BIAS) << (BITS - 1 - EXPONENT_BITS));
#pragma unroll
        for (uint i = 0; i < SIZE; i++) block[i] = as_word(scale * to_real(as_signed(block[i])));
    }
    uint4 corner = corner_of(get_global_id(0), shape);
#pragma unroll
    for (uint i = 0; i < SIZE; i++) {
        uint x = corner.x + i % 4, y = corner.y + i / 4 % 4, z = corner.z + i / 16;
        if (x < shape.x && y < shape.y && z < shape.z) raw[((CHUNK * shape.z + z) * shape.y + y) * shape.x + x] = block[i];
    }
}
