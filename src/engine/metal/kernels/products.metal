// Matrix products for one format, with the norm before them and their epilogue fused in.
//
// Inputs and sums stay in f32 throughout, so activations beyond the range of f16 are safe.

struct Product {
    // The part of the weights' buffer to multiply by.
    uint first_row;
    uint rows;
    uint columns;
    uint row_bytes;
    uint tokens;
    // From one token to the next, in the output and in the epilogue's factors.
    uint output_stride;
    uint factor_stride;
    uint epilogue;
    uint has_norm;
    uint has_bias;
    float epsilon;
    float cap;
};

// Threads work on *slots*, which are rows in an order that puts each gate row next to its partner.
// Slots beyond the last repeat it, so that a partial tile needs no case of its own.
inline uint row_of(constant Product &args, uint slot) {
    slot = min(slot, args.rows - 1);
    return args.first_row + (is_gate(args.epilogue) ? slot / 2 + slot % 2 * (args.rows / 2) : slot);
}

// `next` is the following slot's result, which only a gate uses.
inline void store_with_epilogue(constant Product &args, const device float *biases, const device float *factors,
                                device float *output, uint token, uint slot, float value, float next) {
    const bool has_gate = is_gate(args.epilogue);
    if (slot >= args.rows || (has_gate && slot % 2 == 1)) return;
    if (args.has_bias) {
        value += biases[row_of(args, slot)];
        next += biases[row_of(args, slot + 1)];
    }
    device float *to = output + token * args.output_stride + (has_gate ? slot / 2 : slot);
    if (has_gate) value = gated(args.epilogue, value, next);
    if (args.epilogue == ADD) value += *to;
    if (args.epilogue == GELU_TIMES_FACTOR) value = gelu(value) * factors[token * args.factor_stride + slot];
    if (args.epilogue == CAP) value = args.cap * precise::tanh(value / args.cap);
    *to = value;
}

// Reads COUNT inputs times the norm's weights. The norm's factor is owed until `squares` is whole.
template <int COUNT>
inline void load_inputs(constant Product &args, const device float *input, const device float *norm, uint column,
                        thread float *values, thread float &squares) {
    UNROLL for (int four = 0; four < COUNT / 4; four++) {
        const float4 inputs = ((const device float4 *)(input + column))[four];
        UNROLL for (int at = 0; at < 4; at++) values[4 * four + at] = inputs[at];
    }
    if (!args.has_norm) return;
    UNROLL for (int four = 0; four < COUNT / 4; four++) {
        const float4 weights = ((const device float4 *)(norm + column))[four];
        UNROLL for (int at = 0; at < 4; at++) {
            squares += values[4 * four + at] * values[4 * four + at];
            values[4 * four + at] *= weights[at];
        }
    }
}

inline float norm_factor(constant Product &args, float squares) {
    return args.has_norm ? rsqrt(squares / args.columns + args.epsilon) : 1.0f;
}

#define GEMV_SIMDGROUPS 2
#define GEMV_ROWS 4
// The K formats' scales cost more to unpack, so their pieces are longer.
#define GEMV_RUN (GAP > 16 ? 16 : 8)

// One simdgroup's four rows for one token. A lane's inputs stay in registers for all four.
inline void multiply_rows(constant Product &args, const device uchar *weights, const device float *input,
                          const device float *norm, const device float *biases, const device float *factors,
                          device float *output, uint first_slot, uint token, ushort lane) {
    if (first_slot >= args.rows) return;
    const device uchar *rows[GEMV_ROWS];
    float sums[GEMV_ROWS], squares = 0.0f;
    UNROLL for (int row = 0; row < GEMV_ROWS; row++) {
        rows[row] = weights + (ulong)row_of(args, first_slot + row) * args.row_bytes;
        sums[row] = 0.0f;
    }

    for (uint start = lane * GEMV_RUN; start < args.columns / 2; start += LANES * GEMV_RUN) {
        float inputs[2][GEMV_RUN], totals[2];
        UNROLL for (int run = 0; run < 2; run++) {
            load_inputs<GEMV_RUN>(args, input, norm, first_column(start) + run * GAP, inputs[run], squares);
            totals[run] = 0.0f;
            UNROLL for (int at = 0; at < GEMV_RUN; at++) {
                totals[run] += inputs[run][at];
                if (at % 2) inputs[run][at] *= ODD_FACTOR;
            }
        }
        UNROLL for (int row = 0; row < GEMV_ROWS; row++) {
            Piece<GEMV_RUN> piece;
            load_piece(rows[row], start, piece);
            UNROLL for (int run = 0; run < 2; run++) {
                float sum = 0.0f;
                UNROLL for (int at = 0; at < GEMV_RUN; at++) sum += piece.values[run][at] * inputs[run][at];
                sums[row] += piece.scale[run] * sum - piece.offset[run] * totals[run];
            }
        }
    }

    // The first four lanes finish a row each.
    const float factor = norm_factor(args, simd_sum(squares));
    float value = 0.0f, next = 0.0f;
    UNROLL for (int row = 0; row < GEMV_ROWS; row++) {
        const float result = factor * simd_sum(sums[row]);
        if (lane == row) value = result;
        if (lane + 1 == row) next = result;
    }
    if (lane < GEMV_ROWS) store_with_epilogue(args, biases, factors, output, token, first_slot + lane, value, next);
}

// A simdgroup for every four rows and each token.
kernel void gemv(const device uchar *weights [[buffer(0)]],
                 const device float *input [[buffer(1)]],
                 const device float *norm [[buffer(2)]],
                 const device float *biases [[buffer(3)]],
                 const device float *factors [[buffer(4)]],
                 device float *output [[buffer(5)]],
                 constant Product &args [[buffer(6)]],
                 uint3 group [[threadgroup_position_in_grid]],
                 ushort simd_index [[simdgroup_index_in_threadgroup]],
                 ushort lane [[thread_index_in_simdgroup]]) {
    const uint first_slot = (group.x * GEMV_SIMDGROUPS + simd_index) * GEMV_ROWS, token = group.y;
    multiply_rows(args, weights, input + token * args.columns, norm, biases, factors, output, first_slot, token, lane);
}

// As `gemv`, for each expert that one token has chosen. Their rows follow each other in `weights`.
// Those with a gate share one input.
kernel void gemv_chosen(const device uchar *weights [[buffer(0)]],
                        const device float *input [[buffer(1)]],
                        const device float *norm [[buffer(2)]],
                        const device uint *experts [[buffer(3)]],
                        device float *output [[buffer(4)]],
                        constant Product &args [[buffer(5)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        ushort simd_index [[simdgroup_index_in_threadgroup]],
                        ushort lane [[thread_index_in_simdgroup]]) {
    const uint first_slot = (group.x * GEMV_SIMDGROUPS + simd_index) * GEMV_ROWS, choice = group.y;
    weights += (ulong)experts[choice] * args.rows * args.row_bytes;
    input += is_gate(args.epilogue) ? 0 : choice * args.columns;
    // Experts have no biases or factors, so any pointer stands in for those.
    multiply_rows(args, weights, input, norm, input, input, output, first_slot, choice, lane);
}

// Weights that f16 cannot hold stay in f32.
#if FORMAT == TYPE_F32 || FORMAT == TYPE_BF16
typedef float TileWeight;
typedef simdgroup_float8x8 WeightMatrix;
#else
typedef half TileWeight;
typedef simdgroup_half8x8 WeightMatrix;
#endif

#define GEMM_ROWS 64
#define GEMM_TOKENS 32

// 128 threads for a tile of 64 rows and 32 tokens, 32 columns at a time. Each of the four
// simdgroups holds 32 rows of 16 tokens as eight 8 x 8 matrices.
//
// In threadgroup memory, inputs and weights lie as whole 8 x 8 matrices, ordered by depth first.
// The results then take the place of both.
kernel void gemm(const device uchar *weights [[buffer(0)]],
                 const device float *input [[buffer(1)]],
                 const device float *norm [[buffer(2)]],
                 const device float *biases [[buffer(3)]],
                 const device float *factors [[buffer(4)]],
                 device float *output [[buffer(5)]],
                 constant Product &args [[buffer(6)]],
                 threadgroup uchar *memory [[threadgroup(0)]],
                 uint3 group [[threadgroup_position_in_grid]],
                 ushort simd_index [[simdgroup_index_in_threadgroup]],
                 ushort lane [[thread_index_in_simdgroup]]) {
    threadgroup float *tile_inputs = (threadgroup float *)memory;
    threadgroup TileWeight *tile_weights = (threadgroup TileWeight *)(memory + GEMM_TOKENS * 32 * sizeof(float));
    // Two threads bring in each row, a piece each, and four each token, a run each.
    const ushort index = simd_index * LANES + lane;
    const ushort own_row = index / 2, own_piece = index % 2, own_token = index / 4, own_run = index % 4;
    const uint first_slot = group.y * GEMM_ROWS, token = group.x * GEMM_TOKENS + own_token;
    weights += (ulong)row_of(args, first_slot + own_row) * args.row_bytes;
    input += min(token, args.tokens - 1) * args.columns;

    simdgroup_float8x8 sums[8];
    UNROLL for (int at = 0; at < 8; at++) sums[at] = make_filled_simdgroup_matrix<float, 8>(0.0f);
    float squares = 0.0f;
    for (uint start = 0; start < args.columns / 2; start += 16) {
        Piece<8> piece;
        load_piece(weights, start + 8 * own_piece, piece);
        float inputs[8];
        load_inputs<8>(args, input, norm, first_column(start + own_run % 2 * 8) + own_run / 2 * GAP, inputs, squares);

        threadgroup_barrier(mem_flags::mem_threadgroup);
        UNROLL for (int at = 0; at < 8; at++) {
            tile_inputs[64 * (4 * own_run + own_token / 8) + 8 * (own_token % 8) + at] = inputs[at];
            UNROLL for (int run = 0; run < 2; run++) {
                tile_weights[64 * (8 * (2 * run + own_piece) + own_row / 8) + 8 * at + own_row % 8] =
                    (TileWeight)weight_of(piece, run, at);
            }
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);

        UNROLL for (int depth = 0; depth < 4; depth++) {
            WeightMatrix of_rows[4];
            simdgroup_float8x8 of_tokens[2];
            UNROLL for (int at = 0; at < 4; at++) simdgroup_load(of_rows[at], tile_weights + 64 * (8 * depth + 4 * (simd_index % 2) + at));
            UNROLL for (int at = 0; at < 2; at++) simdgroup_load(of_tokens[at], tile_inputs + 64 * (4 * depth + 2 * (simd_index / 2) + at));
            UNROLL for (int at = 0; at < 8; at++) simdgroup_multiply_accumulate(sums[at], of_tokens[at / 4], of_rows[at % 4], sums[at]);
        }
    }

    threadgroup float *results = (threadgroup float *)memory;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int at = 0; at < 8; at++) {
        const ushort first_token = 16 * (simd_index / 2) + 8 * (at / 4), first_row = 32 * (simd_index % 2) + 8 * (at % 4);
        simdgroup_store(sums[at], results + first_token * GEMM_ROWS + first_row, GEMM_ROWS);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    // The four threads that read a token also finish it.
    squares += simd_shuffle_xor(squares, 1);
    squares += simd_shuffle_xor(squares, 2);
    if (token >= args.tokens) return;
    const float factor = norm_factor(args, squares);
    results += own_token * GEMM_ROWS;
    for (ushort slot = own_run; slot < GEMM_ROWS; slot += 4) {
        store_with_epilogue(args, biases, factors, output, token, first_slot + slot, factor * results[slot], factor * results[slot | 1]);
    }
}

struct Embed {
    uint columns;
    uint row_bytes;
    float scale;
};

// A thread for each piece of each token's row. `chunk` is the position, and then the ids.
kernel void embed(const device uchar *table [[buffer(0)]],
                  const device uint *chunk [[buffer(1)]],
                  device float *stream [[buffer(2)]],
                  constant Embed &args [[buffer(3)]],
                  uint3 group [[threadgroup_position_in_grid]],
                  ushort lane [[thread_index_in_simdgroup]]) {
    const uint start = (group.x * LANES + lane) * 8, token = group.y;
    if (start >= args.columns / 2) return;
    Piece<8> piece;
    load_piece(table + (ulong)chunk[1 + token] * args.row_bytes, start, piece);
    stream += token * args.columns + first_column(start);
    UNROLL for (int run = 0; run < 2; run++) {
        UNROLL for (int at = 0; at < 8; at++) stream[run * GAP + at] = args.scale * weight_of(piece, run, at);
    }
}
