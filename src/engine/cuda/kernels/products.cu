// Matrix products. One token is a single kernel on 8-bit inputs. Many are a half-precision
// product by cuBLAS, between `inputs_to_f16` and `weights_to_f16` and `apply_epilogue`.

// What becomes of a row's product. A gate pairs each row of the upper half with one of the lower.
enum { STORE, ADD, GATE_SILU, GATE_GELU, GELU_TIMES_FACTOR, CAP, SQUARED_RELU };

INLINE bool is_gate(int epilogue) { return epilogue == GATE_SILU || epilogue == GATE_GELU; }

// What an epilogue takes from memory: the output so far, or a factor.
INLINE float operand_of(int epilogue, const float *factor, const float *output) {
    return epilogue == ADD ? *output : epilogue == GELU_TIMES_FACTOR ? *factor : 0.0f;
}

INLINE float after_epilogue(int epilogue, float value, float partner, float operand, float cap) {
    if (epilogue <= ADD) return value + operand;
    if (epilogue == GATE_SILU) return silu(value) * partner;
    if (epilogue == CAP) return cap * tanhf(value / cap);
    if (epilogue == SQUARED_RELU) return value * fmaxf(value, 0.0f);
    return gelu(value) * (epilogue == GATE_GELU ? partner : operand);
}

INLINE float bias_of(const Matrix &matrix, int row) {
    return matrix.bias ? matrix.bias[row - matrix.first_row] : 0.0f;
}

// A decode step waits for each product in turn, so what counts is the time from the end of one
// kernel to the end of the next. All that does not need the input comes before `await_previous_kernel`,
// and loads go in batches, so that they wait for memory together.
constexpr int GEMV_THREADS = 256;

// One token's input, in shared memory. Each array but the last has an entry for each group of 32.
struct Input {
    int4 *halves[2];
    // The scale, the sum of each half, and the sum of both.
    float4 *measures;
    float4 *floats;
};

// Eight neighbouring values of the input, or of its norm's weights.
struct Run {
    float4 fours[2];
};

// Weighs the `index`th run, rounds it to bytes and stores it. Four neighbouring lanes hold one group.
INLINE void store_run(const Input &input, const Run &run, const Run &weights, int index, bool is_inside, bool keeps_floats) {
    float4 fours[2];
    float largest = 0.0f;
    UNROLL for (int at = 0; at < 2; at++) {
        const float4 x = run.fours[at], w = weights.fours[at], y = {x.x * w.x, x.y * w.y, x.z * w.z, x.w * w.w};
        largest = fmaxf(largest, fmaxf(fmaxf(fabsf(y.x), fabsf(y.y)), fmaxf(fabsf(y.z), fabsf(y.w))));
        fours[at] = y;
    }
    UNROLL for (int step = 1; step < 4; step *= 2) largest = fmaxf(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
    const float inverse = largest > 1e-30f ? __fdividef(127.0f, largest) : 0.0f;
    // Adding this rounds a float to a whole number, whose lowest byte is then the float's lowest.
    const auto rounded = [&](float value) { return __float_as_uint(fmaf(value, inverse, 3 << 22)); };
    int words[2], sum = 0;
    UNROLL for (int at = 0; at < 2; at++) {
        const float4 y = fours[at];
        words[at] = __byte_perm(__byte_perm(rounded(y.x), rounded(y.y), 0x40), __byte_perm(rounded(y.z), rounded(y.w), 0x40), 0x5410);
        sum = __dp4a(words[at], 0x01010101, sum);
    }
    sum += __shfl_xor_sync(WHOLE_WARP, sum, 1);
    const int late_sum = __shfl_xor_sync(WHOLE_WARP, sum, 2);
    if (!is_inside) return;
    ((int2 *)(index & 2 ? input.halves[1] : input.halves[0]))[index / 4 * 2 + (index & 1)] = {words[0], words[1]};
    if (index % 4 == 0) input.measures[index / 4] = {largest * (1.0f / 127.0f), (float)sum, (float)late_sum, (float)(sum + late_sum)};
    UNROLL for (int at = 0; at < 2; at++) if (keeps_floats) input.floats[2 * index + at] = fours[at];
}

// Waits for the previous kernel, and prepares its output as this one's input. Gives the factor that
// the norm still owes, which is NaN if the input is not finite.
INLINE float await_input(const Input &input, const float *values, const float *norm, float epsilon, int columns,
                         bool keeps_floats) {
    constexpr int BATCH = 4;
    const u32 runs = columns / 8;
    const auto run_at = [&](const float *from, u32 index, float otherwise) {
        const float4 same = {otherwise, otherwise, otherwise, otherwise};
        return from && index < runs ? ((const Run *)from)[index] : Run{same, same};
    };
    Run weights = run_at(norm, threadIdx.x, 1.0f);
    const float one_over_columns = 1.0f / columns;
    await_previous_kernel();

    float squares = 0.0f;
    _Pragma("unroll 1") for (u32 first = threadIdx.x; first - LANE < runs; first += BATCH * GEMV_THREADS) {
        Run batch[BATCH];
        UNROLL for (int place = 0; place < BATCH; place++) batch[place] = run_at(values, first + place * GEMV_THREADS, 0.0f);
        UNROLL for (int place = 0; place < BATCH; place++) {
            const u32 index = first + place * GEMV_THREADS;
            if (index - LANE >= runs) break;
            UNROLL for (const float4 x : batch[place].fours) squares += (x.x * x.x + x.y * x.y) + (x.z * x.z + x.w * x.w);
            const Run own_weights = weights;
            weights = run_at(norm, index + GEMV_THREADS, 1.0f);
            store_run(input, batch[place], own_weights, index, index < runs, keeps_floats);
        }
    }
    // A sum for each of the block's eight warps.
    __shared__ Run of_warp;
    squares = warp_sum(squares);
    if (LANE == 0) ((float *)&of_warp)[WARP] = squares;
    __syncthreads();
    squares = 0.0f;
    UNROLL for (const float4 x : of_warp.fours) squares += (x.x + x.y) + (x.z + x.w);
    if (!is_finite(squares)) return __uint_as_float(0x7fc00000);
    return norm ? rsqrtf(squares * one_over_columns + epsilon) : 1.0f;
}

template <int FORMAT> INLINE float dot_group(const Group &group, const int4 (&halves)[2], float4 measures) {
    int dots[2];
    UNROLL for (int half = 0; half < 2; half++) {
        const u32 *bytes = group.bytes + 4 * half;
        const int4 x = halves[half];
        const int so_far = half && !scales_each_half(FORMAT) ? dots[0] : 0;
        dots[half] = __dp4a((int)bytes[0], x.x, __dp4a((int)bytes[1], x.y,
                     __dp4a((int)bytes[2], x.z, __dp4a((int)bytes[3], x.w, so_far))));
    }
    if constexpr (!scales_each_half(FORMAT)) return group.scale[0] * dots[1] - group.offset[0] * measures.w;
    return group.scale[0] * dots[0] - group.offset[0] * measures.y + group.scale[1] * dots[1] - group.offset[1] * measures.z;
}

// Adds BATCH groups of each row to `sums`. They start at `first`, and lie `lanes` apart.
template <int FORMAT, int BATCH>
INLINE void dot_groups(const Row &a, const Row &b, const Input &input, u32 first, u32 groups, int lanes, float2 &sums) {
    Group of_a[BATCH], of_b[BATCH];
    // A lane that is past the end takes the last group for nothing, since a branch would split the batch.
    const auto index_at = [&](int place) { return min(first + place * lanes, groups - 1); };
    UNROLL for (int place = 0; place < BATCH; place++) {
        of_a[place] = load_group<FORMAT>(a, index_at(place)), of_b[place] = load_group<FORMAT>(b, index_at(place));
    }
    UNROLL for (int place = 0; place < BATCH; place++) {
        const int4 halves[2] = {input.halves[0][index_at(place)], input.halves[1][index_at(place)]};
        const float4 measures = input.measures[index_at(place)];
        const float scale = first + place * lanes < groups ? measures.x : 0.0f;
        sums.x += scale * dot_group<FORMAT>(of_a[place], halves, measures);
        sums.y += scale * dot_group<FORMAT>(of_b[place], halves, measures);
    }
}

// This lane's share of two rows at once.
template <int FORMAT> INLINE float2 dot_rows(const Row &a, const Row &b, const Input &input, u32 columns, int lanes) {
    const u32 member = LANE & lanes - 1;
    float2 sums = {};
    if constexpr (FORMAT == F32 || FORMAT == F16 || FORMAT == BF16) {
        _Pragma("unroll 2") for (u32 index = member; index < columns / 8; index += lanes) {
            float of_a[8], of_b[8];
            load_eight<FORMAT>(a, index, of_a);
            load_eight<FORMAT>(b, index, of_b);
            const float4 low = input.floats[2 * index], high = input.floats[2 * index + 1];
            const float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            UNROLL for (int at = 0; at < 8; at++) sums.x += of_a[at] * x[at], sums.y += of_b[at] * x[at];
        }
    } else {
        // As many groups as the registers hold.
        constexpr int MOST = FORMAT >= Q8_0 && FORMAT <= Q6_K ? 2 : 4;
        const u32 groups = columns / 32;
        u32 start = 0;
        _Pragma("unroll 1") for (; start + MOST / 2 * lanes < groups; start += MOST * lanes) {
            dot_groups<FORMAT, MOST>(a, b, input, start + member, groups, lanes, sums);
        }
        if (MOST > 2 && start + lanes < groups) dot_groups<FORMAT, 2>(a, b, input, start + member, groups, lanes, sums);
        else if (start < groups) dot_groups<FORMAT, 1>(a, b, input, start + member, groups, lanes, sums);
    }
    return sums;
}

// Each block prepares the input for itself, which costs less than another launch. A team of `lanes`
// lanes then takes a pair of rows at a time: one of the stack's upper half, and one of its lower.
// In each matrix, the stack's rows come after `rows_before` others.
INLINE void multiply_rows(const Stack &stack, int rows_before, const float *values, const float *norm, float epsilon,
                          int keeps_floats, int epilogue, const float *factors, float cap, int lanes, float *output) {
    extern __shared__ int4 shared[];
    const int groups = stack.columns / 32, pairs = (stack.rows + 1) / 2, member = LANE & lanes - 1;
    const Input input = {{shared, shared + groups}, (float4 *)shared + 2 * groups, (float4 *)shared + 3 * groups};
    const int teams = gridDim.x * GEMV_THREADS / lanes;
    const auto index_of = [&](int pair, int half) { return min(min(pair, pairs - 1) + half * pairs, stack.rows - 1); };
    const auto prefetch_pair = [&](int pair) {
        UNROLL for (int half = 0; half < 2; half++) {
            const Matrix &matrix = matrix_of(stack, index_of(pair, half));
            const Row row = row_of(matrix, rows_before + index_of(pair, half));
            prefetch(row.body, matrix.body_bytes, lanes), prefetch(row.scale_plane, matrix.scale_plane_bytes, lanes);
        }
    };
    Row rows[2];
    float biases[2];
    const auto locate_pair = [&](int pair) {
        UNROLL for (int half = 0; half < 2; half++) {
            const Matrix &matrix = matrix_of(stack, index_of(pair, half));
            rows[half] = row_of(matrix, rows_before + index_of(pair, half));
            biases[half] = bias_of(matrix, index_of(pair, half));
            // Keeps the compiler from putting this work off until the rows are used.
            asm volatile("" : "+l"(rows[half].body), "+l"(rows[half].scale_plane), "+r"(rows[half].format));
        }
    };
    int pair = (blockIdx.x * GEMV_THREADS + threadIdx.x) / lanes;
    if (pair < pairs) prefetch_pair(pair);
    locate_pair(pair);
    const float factor = await_input(input, values, norm, epsilon, stack.columns, keeps_floats);

    while (true) {
        if (pair + teams < pairs) prefetch_pair(pair + teams);
        const int own = pair + member * pairs;
        const bool stores = pair < pairs && own < (is_gate(epilogue) ? pairs : stack.rows);
        const float operand = stores ? operand_of(epilogue, factors + own, output + own) : 0.0f;
        const bool is_alike = rows[0].format == rows[1].format;
        float2 sums;
        _Pragma("unroll 1") for (int turn = 0; turn < (is_alike ? 1 : 2); turn++) {
            // Rows of different formats take a turn each.
            const Row first = turn == 0 ? rows[0] : rows[1], second = is_alike || turn == 1 ? rows[1] : rows[0];
            float2 dots = {};
            WITH_FORMAT(first.format, dots = dot_rows<FORMAT>(first, second, input, stack.columns, lanes))
            if (turn == 0) sums.x = dots.x;
            sums.y = dots.y;
        }
        UNROLL for (int step = 16; step; step >>= 1) {
            if (step >= lanes) continue;
            sums.x += __shfl_xor_sync(WHOLE_WARP, sums.x, step), sums.y += __shfl_xor_sync(WHOLE_WARP, sums.y, step);
        }
        const float value = factor * sums.x + biases[0], partner = factor * sums.y + biases[1];
        if (stores) output[own] = after_epilogue(epilogue, member ? partner : value, partner, operand, cap);

        // A team with no rows left goes along with its warp, whose shuffles need every lane.
        pair += teams;
        if (!__any_sync(WHOLE_WARP, pair < pairs)) break;
        locate_pair(pair);
    }
}

KERNEL __launch_bounds__(GEMV_THREADS, 3) gemv(Stack stack, const float *values, const float *norm, float epsilon,
                                               int keeps_floats, int epilogue, const float *factors, float cap,
                                               int lanes, float *output) {
    multiply_rows(stack, 0, values, norm, epsilon, keeps_floats, epilogue, factors, cap, lanes, output);
}

// As `gemv`, with a row of blocks for each expert that one token has chosen. `stack` is the first
// expert's, and the others' rows follow in each matrix. Those with a gate share one input.
KERNEL __launch_bounds__(GEMV_THREADS, 3) gemv_chosen(Stack stack, const u32 *experts, const float *values,
                                                      const float *norm, float epsilon, int keeps_floats, int epilogue,
                                                      int lanes, float *output) {
    await_previous_kernel();
    const int rows = is_gate(epilogue) ? stack.rows / 2 : stack.rows;
    const int rows_before = ((const volatile u32 *)experts)[blockIdx.y] * rows;
    if (!is_gate(epilogue)) values += blockIdx.y * stack.columns;
    multiply_rows(stack, rows_before, values, norm, epsilon, keeps_floats, epilogue, nullptr, 0.0f, lanes,
                  output + blockIdx.y * rows);
}

// A block for each token. Each row is scaled to a largest value of 1024, so that no model's
// activations overflow half precision; `scales` undoes that, and applies the norm's factor.
KERNEL inputs_to_f16(const float *values, const float *norm, float epsilon, int columns, half_bits *halves, float *scales) {
    const float4 *row = (const float4 *)(values + (size_t)blockIdx.x * columns);
    const auto weighted = [&](int index) {
        const float4 x = row[index], w = norm ? ((const float4 *)norm)[index] : float4{1.0f, 1.0f, 1.0f, 1.0f};
        return float4{x.x * w.x, x.y * w.y, x.z * w.z, x.w * w.w};
    };
    float squares = 0.0f, largest = 1e-30f;
    for (int index = threadIdx.x; index < columns / 4; index += blockDim.x) {
        const float4 x = row[index], y = weighted(index);
        squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
        largest = fmaxf(largest, fmaxf(fmaxf(fabsf(y.x), fabsf(y.y)), fmaxf(fabsf(y.z), fabsf(y.w))));
    }
    squares = block_sum(squares);
    const float up = 1024.0f / block_max(largest);
    for (int index = threadIdx.x; index < columns / 4; index += blockDim.x) {
        const float4 y = weighted(index);
        ((ushort4 *)(halves + (size_t)blockIdx.x * columns))[index] =
            {narrow(up * y.x), narrow(up * y.y), narrow(up * y.z), narrow(up * y.w)};
    }
    if (threadIdx.x == 0) scales[blockIdx.x] = (norm ? rsqrtf(squares / columns + epsilon) : 1.0f) / up;
}

// A block for each row.
KERNEL weights_to_f16(Stack stack, uint4 *halves) {
    const Row row = row_of(matrix_of(stack, blockIdx.x), blockIdx.x);
    const int runs = stack.columns / 8;
    for (int run = threadIdx.x; run < runs; run += blockDim.x) {
        float values[8];
        WITH_FORMAT(row.format, load_eight<FORMAT>(row, run, values))
        const auto word = [&](int at) { return narrow(values[at]) | (u32)narrow(values[at + 1]) << 16; };
        halves[(size_t)blockIdx.x * runs + run] = {word(0), word(2), word(4), word(6)};
    }
}

// A thread for each output of each token. Without `scales`, the products are already whole.
KERNEL apply_epilogue(Stack stack, const float *products, const float *scales, int epilogue,
                       const float *factors, int factor_stride, float cap, float *output) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x, outputs = is_gate(epilogue) ? stack.rows / 2 : stack.rows;
    const size_t token = blockIdx.y;
    if (row >= outputs) return;
    const auto whole = [&](int row) {
        const float product = products[token * stack.rows + row];
        return scales ? product * scales[token] + bias_of(matrix_of(stack, row), row) : product;
    };
    output += token * outputs + row;
    const float operand = operand_of(epilogue, factors + token * factor_stride + row, output);
    *output = after_epilogue(epilogue, whole(row), is_gate(epilogue) ? whole(row + outputs) : 0.0f, operand, cap);
}
