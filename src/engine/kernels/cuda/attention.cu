// Attention. One token is a single kernel. Many are two products by cuBLAS around `soften`.
// Queries lie as [key heads, tokens, group, size], and a cache as [key heads, slots, size].

struct Heads {
    int queries;
    int keys;
    int size;
    // From one query head to the next in a token's products. A gate follows its head.
    int query_stride;
    // From one token's products to the next's.
    int token_stride;
    // Of the cache, and as allocated.
    int slots;
    int padded_slots;
    // What a rotating cache keeps, and what the layer sees. Each is huge where there is no limit.
    int kept;
    int window;
};

constexpr int SINKS = 4;

// These two mirror `CacheLayout`.
INLINE int slot_of(const Heads &heads, int position) {
    return position < heads.slots ? position : SINKS + (position - SINKS) % (heads.slots - SINKS);
}

// A token sees the positions from `first_sink` to before SINKS, and from `first` to its own.
struct Visible {
    int first_sink;
    int first;
};

INLINE Visible visible_from(const Heads &heads, int position) {
    const int first = max(0, position + 1 - heads.window);
    if (position < heads.kept) return {SINKS, first};
    return {min(first, SINKS), max(first, position + 1 - (heads.kept - SINKS))};
}

// A warp for each token and head: queries, then keys and values if this layer has its own.
KERNEL rotate_and_store(Heads heads, const Pass *pass, int skipped, const float *products,
                        const float *query_norm, const float *key_norm, int norms_values, float epsilon,
                        const float *cosines, const float *sines, int pairs, int pairs_neighbours, float scale,
                        half_bits *queries, half_bits *keys, half_bits *values) {
    const int token = blockIdx.y, size = heads.size, group = heads.queries / heads.keys;
    const int position = pass->position + skipped + token, other = blockIdx.x - heads.queries;
    const bool is_query = other < 0, is_value = other >= heads.keys;
    const float *from = products + (size_t)token * heads.token_stride
        + (is_query ? blockIdx.x * heads.query_stride : heads.queries * heads.query_stride + other * size);
    half_bits *to = is_query
        ? queries + ((size_t)(blockIdx.x / group * gridDim.y + token) * group + blockIdx.x % group) * size
        : (is_value ? values : keys) + ((size_t)(other % heads.keys) * heads.padded_slots + slot_of(heads, position)) * size;

    const float *norm = is_query ? query_norm : is_value ? nullptr : key_norm;
    float factor = norm || (is_value && norms_values) ? inverse_rms(from, size, epsilon) : 1.0f;
    if (is_query) factor *= scale;
    const auto normalized = [&](int index) { return from[index] * factor * (norm ? norm[index] : 1.0f); };
    for (int index = LANE; index < size; index += 32) {
        float value = normalized(index);
        if (!is_value && index < 2 * pairs) {
            const bool is_second = pairs_neighbours ? index & 1 : index >= pairs;
            const int pair = pairs_neighbours ? index / 2 : is_second ? index - pairs : index;
            const float partner = normalized(pairs_neighbours ? index ^ 1 : is_second ? pair : pair + pairs);
            const size_t angle = (size_t)position * pairs + pair;
            value = value * cosines[angle] + (is_second ? partner : -partner) * sines[angle];
        }
        to[index] = narrow(value);
    }
}

INLINE float gate_of(const Heads &heads, const float *products, size_t token, int head, int index) {
    if (heads.query_stride == heads.size) return 1.0f;
    return sigmoid(products[token * heads.token_stride + head * heads.query_stride + heads.size + index]);
}

template <int COUNT> struct alignas((COUNT & -COUNT) >= 8 ? 16 : 2 * (COUNT & -COUNT)) Halves {
    half_bits bits[COUNT];
};

// Blocks are (head, split), of 8 warps that each keep a running softmax over their own keys.
// The last block of a head to finish joins them all.
template <int SIZE>
INLINE void attend_one(const Heads &heads, const Pass *pass, int skipped, const half_bits *queries, const half_bits *keys,
                       const half_bits *values, const float *products, float *partials, u32 *finished, float *mixed) {
    constexpr int SHARE = SIZE / 32, BATCH = SIZE > 256 ? 2 : 4, PARTIAL = SIZE + 2;
    typedef Halves<SHARE> Share;
    const int head = blockIdx.x, position = pass->position + skipped;
    const Visible visible = visible_from(heads, position);
    const int sinks = SINKS - visible.first_sink, count = sinks + position + 1 - visible.first;
    const int splits = min((int)gridDim.y, (count + 8 * BATCH - 1) / (8 * BATCH));
    if (blockIdx.y >= splits) return;

    const size_t cache = (size_t)(head / (heads.queries / heads.keys)) * heads.padded_slots;
    const Share query = ((const Share *)queries)[head * 32 + LANE];
    float largest = LOWEST, total = 0.0f, sums[SHARE] = {};
    for (int start = (blockIdx.y * 8 + WARP) * BATCH; start < count; start += splits * 8 * BATCH) {
        Share key[BATCH], value[BATCH];
        UNROLL for (int at = 0; at < BATCH; at++) {
            const int index = min(start + at, count - 1);
            const int slot = index < sinks ? visible.first_sink + index : slot_of(heads, visible.first + index - sinks);
            key[at] = ((const Share *)keys)[(cache + slot) * 32 + LANE];
            value[at] = ((const Share *)values)[(cache + slot) * 32 + LANE];
        }
        float scores[BATCH], next_largest = largest;
        UNROLL for (int at = 0; at < BATCH; at++) {
            float dot = 0.0f;
            UNROLL for (int part = 0; part < SHARE; part++) dot += widen(query.bits[part]) * widen(key[at].bits[part]);
            scores[at] = warp_sum(dot);
            next_largest = fmaxf(next_largest, scores[at]);
        }
        const float shrink = __expf(largest - next_largest);
        largest = next_largest, total *= shrink;
        UNROLL for (int part = 0; part < SHARE; part++) sums[part] *= shrink;
        UNROLL for (int at = 0; at < BATCH; at++) {
            const float weight = start + at < count ? __expf(scores[at] - largest) : 0.0f;
            total += weight;
            UNROLL for (int part = 0; part < SHARE; part++) sums[part] += weight * widen(value[at].bits[part]);
        }
    }

    // A partial result is the weighted sum of values, the sum of weights, and the largest score.
    __shared__ float of_warp[8][PARTIAL];
    __shared__ bool is_last;
    UNROLL for (int part = 0; part < SHARE; part++) of_warp[WARP][LANE * SHARE + part] = sums[part];
    if (LANE == 0) of_warp[WARP][SIZE] = total, of_warp[WARP][SIZE + 1] = largest;
    __syncthreads();
    float *of_head = partials + (size_t)head * gridDim.y * PARTIAL;
    UNROLL for (int warp = 0; warp < 8; warp++) largest = fmaxf(largest, of_warp[warp][SIZE + 1]);
    for (int index = threadIdx.x; index < PARTIAL; index += blockDim.x) {
        float sum = 0.0f;
        UNROLL for (int warp = 0; warp < 8; warp++) sum += of_warp[warp][index] * __expf(of_warp[warp][SIZE + 1] - largest);
        of_head[blockIdx.y * PARTIAL + index] = index == SIZE + 1 ? largest : sum;
    }
    __threadfence();
    __syncthreads();
    // The count wraps to zero with the last block, ready for the next launch.
    if (threadIdx.x == 0) is_last = atomicInc(finished + head, splits - 1) == splits - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence();

    // There are at most 32 splits, so each lane weighs one.
    const float own_largest = LANE < splits ? __ldcg(of_head + LANE * PARTIAL + SIZE + 1) : LOWEST;
    const float own_total = LANE < splits ? __ldcg(of_head + LANE * PARTIAL + SIZE) : 0.0f;
    float weight = __expf(own_largest - warp_max(own_largest));
    weight /= warp_sum(weight * own_total);
    for (int index = threadIdx.x; index < SIZE; index += blockDim.x) {
        float sum = 0.0f;
        _Pragma("unroll 8") for (int split = 0; split < splits; split++) {
            sum += __shfl_sync(WHOLE_WARP, weight, split) * __ldcg(of_head + split * PARTIAL + index);
        }
        mixed[head * SIZE + index] = sum * gate_of(heads, products, 0, head, index);
    }
}

// The host adds one of these for each head size of the model.
#define ATTEND_ONE(SIZE) \
    KERNEL __launch_bounds__(256) attend_one_##SIZE(Heads heads, const Pass *pass, int skipped, const half_bits *queries, \
        const half_bits *keys, const half_bits *values, const float *products, float *partials, u32 *finished, float *mixed) { \
        attend_one<SIZE>(heads, pass, skipped, queries, keys, values, products, partials, finished, mixed); \
    }

// A warp for each row of scores, which are [key heads, tokens, group, seen] from `first_slot` on.
KERNEL soften(Heads heads, int first_position, int tokens, int first_slot, int seen, const float *scores, half_bits *weights) {
    const size_t row = blockIdx.x * WARPS + WARP;
    if (row >= (size_t)heads.queries * tokens) return;
    const int position = first_position + row / (heads.queries / heads.keys) % tokens;
    const Visible visible = visible_from(heads, position);
    const int first = slot_of(heads, visible.first), last = slot_of(heads, position);
    const auto is_visible = [&](int index) {
        const int slot = first_slot + index;
        if (slot >= visible.first_sink && slot < SINKS) return true;
        if (first <= last) return slot >= first && slot <= last;
        return slot >= SINKS && slot < heads.slots && (slot >= first || slot <= last);
    };
    scores += row * seen, weights += row * seen;
    float largest = LOWEST, total = 0.0f;
    for (int index = LANE; index < seen; index += 32) if (is_visible(index)) largest = fmaxf(largest, scores[index]);
    largest = warp_max(largest);
    for (int index = LANE; index < seen; index += 32) if (is_visible(index)) total += __expf(scores[index] - largest);
    const float inverse = 1.0f / warp_sum(total);
    for (int index = LANE; index < seen; index += 32) {
        weights[index] = narrow(is_visible(index) ? inverse * __expf(scores[index] - largest) : 0.0f);
    }
}

// From the layout of queries to [tokens, heads, size]. A block for each token.
KERNEL join_heads(Heads heads, const float *grouped, const float *products, float *mixed) {
    const int length = heads.queries * heads.size, of_group = length / heads.keys;
    const size_t token = blockIdx.x;
    for (int index = threadIdx.x; index < length; index += blockDim.x) {
        mixed[token * length + index] = grouped[(index / of_group * gridDim.x + token) * of_group + index % of_group]
            * gate_of(heads, products, token, index / heads.size, index % heads.size);
    }
}
