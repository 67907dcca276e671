// Reading weights. Blocks keep ggml's layout, but their scales lie in a plane of their
// own, so that the rest can be loaded 16 bytes at a time.

// The numbers are ggml's.
enum { F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11,
       Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ4_NL = 20, IQ4_XS = 23, BF16 = 30, Q1_0 = 41, Q2_0 = 42 };

struct Matrix {
    const uint4 *body;
    const half_bits *scale_plane;
    const float *bias;
    int format;
    int first_row;
    // Of one row.
    int body_bytes;
    int scale_plane_bytes;
};

// Matrices that share an input, one below the other.
struct Stack {
    Matrix matrices[4];
    int rows;
    int columns;
};

INLINE const Matrix &matrix_of(const Stack &stack, int row) {
    int index = 0;
    UNROLL for (int later = 1; later < 4; later++) index += row >= stack.matrices[later].first_row;
    return stack.matrices[index];
}

// One row of a matrix.
struct Row {
    const uint4 *body;
    const half_bits *scale_plane;
    int format;
};

// `row` counts from the top of the stack.
INLINE Row row_of(const Matrix &matrix, int row) {
    const size_t index = row - matrix.first_row;
    return {(const uint4 *)((const char *)matrix.body + index * matrix.body_bytes),
            (const half_bits *)((const char *)matrix.scale_plane + index * matrix.scale_plane_bytes), matrix.format};
}

// Whether the two halves of a group have scales of their own.
INLINE constexpr bool scales_each_half(int format) { return format == Q2_K || format == Q3_K || format == Q6_K; }

// 32 weights, a byte each. In each half, a weight is scale * byte - offset.
struct Group {
    u32 bytes[8];
    float scale[2];
    float offset[2];
};

INLINE void load_words(const uint4 *from, u32 (&words)[8]) {
    const uint4 low = __ldg(from), high = __ldg(from + 1);
    words[0] = low.x, words[1] = low.y, words[2] = low.z, words[3] = low.w;
    words[4] = high.x, words[5] = high.y, words[6] = high.z, words[7] = high.w;
}

INLINE constexpr u32 four_bytes(int a, int b, int c, int d) { return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | (u32)d << 24; }

// IQ4's level for each of the four lowest nibbles, a byte each. A permutation chooses among eight
// bytes, so a nibble's top bit chooses between two of them.
INLINE u32 levels_of(u32 codes) {
    const u32 low = __byte_perm(four_bytes(-127, -104, -83, -65), four_bytes(-49, -35, -22, -10), codes & 0x7777);
    const u32 high = __byte_perm(four_bytes(1, 13, 25, 38), four_bytes(53, 69, 89, 113), codes & 0x7777);
    return __byte_perm(low, high, 0x3210 | (codes & 0x8888) >> 1);
}

// The product moves each of the four lowest bits into a byte of its own.
INLINE u32 spread_bits(u32 bits) { return (bits & 15) * 0x00204081 & 0x01010101; }

template <int FORMAT> INLINE Group load_group(const Row &row, u32 index) {
    constexpr u32 NIBBLES = 0x0f0f0f0f, PAIRS = 0x03030303;
    Group group;
    float scale = 0.0f, offset = 0.0f;
    if constexpr (FORMAT == Q8_0) {
        load_words(row.body + 2 * index, group.bytes);
        scale = widen(__ldg(row.scale_plane + index)), offset = 0.0f;
    } else if constexpr (FORMAT == IQ4_NL || FORMAT == IQ4_XS) {
        const uint4 packed = __ldg(row.body + index);
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
        UNROLL for (int word = 0; word < 4; word++) {
            const u32 early = levels_of(words[word]), late = levels_of(words[word] >> 16);
            group.bytes[word] = __byte_perm(early, late, 0x6420), group.bytes[4 + word] = __byte_perm(early, late, 0x7531);
        }
        if constexpr (FORMAT == IQ4_XS) {
            const int place = index & 7;
            const uint2 header = __ldg((const uint2 *)row.scale_plane + index / 8);
            scale = widen(header.x) * ((int)((header.x >> 16 + 2 * place & 3) << 4 | (header.y >> 4 * place & 15)) - 32);
        } else {
            scale = widen(__ldg(row.scale_plane + index));
        }
    } else if constexpr (FORMAT == Q1_0) {
        const u32 codes = __ldg((const u32 *)row.body + index);
        UNROLL for (int word = 0; word < 8; word++) group.bytes[word] = spread_bits(codes >> 4 * word);
        offset = widen(__ldg(row.scale_plane + index / 4)), scale = 2.0f * offset;
    } else if constexpr (FORMAT == Q2_0) {
        const uint2 codes = __ldg((const uint2 *)row.body + index);
        UNROLL for (int word = 0; word < 8; word++) {
            const u32 four = (word < 4 ? codes.x : codes.y) >> 8 * (word & 3) & 255;
            group.bytes[word] = (four | four << 6 | four << 12 | four << 18) & PAIRS;
        }
        scale = offset = widen(__ldg(row.scale_plane + index / 2));
    } else if constexpr (FORMAT == Q2_K) {
        const int place = index & 7;
        const uint4 *block = row.body + index / 8 * 5;
        load_words(block + 1 + (place & 4) / 2, group.bytes);
        UNROLL for (int word = 0; word < 8; word++) group.bytes[word] = group.bytes[word] >> 2 * (place & 3) & PAIRS;
        const u32 units = __ldg((const u32 *)row.scale_plane + index / 8), factors = __ldg((const half_bits *)block + place);
        UNROLL for (int half = 0; half < 2; half++) {
            group.scale[half] = widen(units) * (factors >> 8 * half & 15);
            group.offset[half] = widen(units >> 16) * (factors >> 8 * half + 4 & 15);
        }
        return group;
    } else if constexpr (FORMAT == Q3_K) {
        const int place = index & 7;
        const uint4 *block = row.body + index / 8 * 6;
        u32 thirds[8];
        load_words(block, thirds);
        load_words(block + 2 + (place & 4) / 2, group.bytes);
        UNROLL for (int word = 0; word < 8; word++) {
            group.bytes[word] = (group.bytes[word] >> 2 * (place & 3) & PAIRS) | (thirds[word] >> place & 0x01010101) << 2;
        }
        // The plane has the factors' low four bits, their top two, and the scale.
        const half_bits *plane = row.scale_plane + index / 8 * 7;
        const u32 factors = (__ldg(plane + (place & 3)) >> (place & 4) & 0x0f0f) | (__ldg(plane + 4 + (place & 1)) >> (place & 6) & 0x0303) << 4;
        UNROLL for (int half = 0; half < 2; half++) {
            group.scale[half] = widen(__ldg(plane + 6)) * ((int)(factors >> 8 * half & 63) - 32);
            group.offset[half] = 4.0f * group.scale[half];
        }
        return group;
    } else if constexpr (FORMAT < Q8_0) {
        constexpr bool has_minimum = FORMAT == Q4_1 || FORMAT == Q5_1, has_fifth = FORMAT >= Q5_0;
        const uint4 packed = __ldg(row.body + index);
        const half_bits *scale_plane = row.scale_plane + index * (1 + has_minimum + 2 * has_fifth);
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
        UNROLL for (int word = 0; word < 8; word++) {
            group.bytes[word] = words[word & 3] >> (word & 4) & NIBBLES;
            if constexpr (has_fifth) {
                group.bytes[word] |= spread_bits(__ldg(scale_plane + 1 + has_minimum + word / 4) >> 4 * (word & 3)) << 4;
            }
        }
        scale = widen(__ldg(scale_plane));
        offset = has_minimum ? -widen(__ldg(scale_plane + 1)) : scale * (has_fifth ? 16.0f : 8.0f);
    } else if constexpr (FORMAT == Q6_K) {
        const int place = index & 7;
        const uint4 *block = row.body + index / 8 * 13;
        u32 high[8];
        load_words(block + (place & 4) + 2 * (place & 1), group.bytes);
        load_words(block + 8 + (place & 4) / 2, high);
        UNROLL for (int word = 0; word < 8; word++) {
            group.bytes[word] = (group.bytes[word] >> 2 * (place & 2) & NIBBLES)
                | (high[word] >> 2 * (place & 3) & PAIRS) << 4;
        }
        const char2 steps = __ldg((const char2 *)(block + 12) + place);
        const float unit = widen(__ldg(row.scale_plane + index / 8));
        group.scale[0] = unit * steps.x, group.scale[1] = unit * steps.y;
        group.offset[0] = 32.0f * group.scale[0], group.offset[1] = 32.0f * group.scale[1];
        return group;
    } else {
        const int place = index & 7;
        const uint4 *block = row.body + index / 8 * (FORMAT == Q5_K ? 11 : 9);
        const uint4 header = __ldg(block);
        u32 fifths[8] = {};
        if constexpr (FORMAT == Q5_K) load_words(block + 1, fifths);
        load_words(block + (FORMAT == Q5_K ? 3 : 1) + (place & 6), group.bytes);
        UNROLL for (int word = 0; word < 8; word++) {
            group.bytes[word] = (group.bytes[word] >> 4 * (place & 1) & NIBBLES)
                | (fifths[word] >> place & 0x01010101) << 4;
        }
        // Six bits each. The last four groups borrow their top two from the first four's bytes.
        const int shift = 8 * (place & 3);
        const u32 a = header.y >> shift & 255, b = header.z >> shift & 255, c = header.w >> shift & 255;
        scale = widen(header.x) * (place < 4 ? a & 63 : (c & 15) | a >> 6 << 4);
        offset = widen(header.x >> 16) * (place < 4 ? b & 63 : c >> 4 | b >> 6 << 4);
    }
    group.scale[0] = group.scale[1] = scale;
    group.offset[0] = group.offset[1] = offset;
    return group;
}

// The `index`th run of eight weights in a row.
template <int FORMAT> INLINE void load_eight(const Row &row, u32 index, float (&values)[8]) {
    if constexpr (FORMAT == F32) {
        u32 words[8];
        load_words(row.body + 2 * index, words);
        UNROLL for (int at = 0; at < 8; at++) values[at] = __uint_as_float(words[at]);
    } else if constexpr (FORMAT == F16 || FORMAT == BF16) {
        const uint4 packed = __ldg(row.body + index);
        const u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
        UNROLL for (int at = 0; at < 8; at++) {
            const u32 bits = words[at / 2] >> 16 * (at & 1);
            values[at] = FORMAT == F16 ? widen(bits) : __uint_as_float(bits << 16);
        }
    } else {
        const Group group = load_group<FORMAT>(row, index / 4);
        // Selecting, and not indexing, keeps the group in registers.
        const bool is_late = index & 2, is_odd = index & 1;
        const float scale = is_late ? group.scale[1] : group.scale[0];
        const float offset = is_late ? group.offset[1] : group.offset[0];
        UNROLL for (int at = 0; at < 8; at++) {
            const u32 *bytes = group.bytes + at / 4;
            const u32 word = is_late ? (is_odd ? bytes[6] : bytes[4]) : (is_odd ? bytes[2] : bytes[0]);
            values[at] = scale * (signed char)(word >> 8 * (at & 3)) - offset;
        }
    }
}

// USED_FORMATS is a mask that the host defines, so that only a model's own formats are compiled.
#define ON_FORMAT(name, ...) \
    case name: if constexpr (USED_FORMATS >> name & 1) { constexpr int FORMAT = name; __VA_ARGS__; } break;
#define WITH_FORMAT(format, ...) switch (format) { \
    ON_FORMAT(F32, __VA_ARGS__) ON_FORMAT(F16, __VA_ARGS__) ON_FORMAT(BF16, __VA_ARGS__) \
    ON_FORMAT(Q4_0, __VA_ARGS__) ON_FORMAT(Q4_1, __VA_ARGS__) ON_FORMAT(Q5_0, __VA_ARGS__) \
    ON_FORMAT(Q5_1, __VA_ARGS__) ON_FORMAT(Q8_0, __VA_ARGS__) ON_FORMAT(Q4_K, __VA_ARGS__) \
    ON_FORMAT(Q5_K, __VA_ARGS__) ON_FORMAT(Q6_K, __VA_ARGS__) ON_FORMAT(IQ4_NL, __VA_ARGS__) \
    ON_FORMAT(IQ4_XS, __VA_ARGS__) ON_FORMAT(Q2_K, __VA_ARGS__) ON_FORMAT(Q3_K, __VA_ARGS__) \
    ON_FORMAT(Q1_0, __VA_ARGS__) ON_FORMAT(Q2_0, __VA_ARGS__) }
