// Attention. One token is a single kernel. Many are two products by cuBLAS around `softmax`.
// Queries lie as [key heads, tokens, group, size], and a cache as [key heads, slots, size].

struct Heads {
    int queries;
    int keys;
    int size;
    // From one query head to the next in a token's products. A gate follows its head.
    int query_stride;
    // Where in a token's products the gates of whole heads start. 0 if there are none.
    int head_gates;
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

// What happens to heads between their projection and the cache.
struct Rotation {
    const float *query_norm;
    const float *key_norm;
    const float *cosines;
    const float *sines;
    int pairs;
    int is_interleaved;
    // 0 where the layer reads another's cache.
    int has_keys;
    int norms_values;
    float epsilon;
    float scale;
    float temperature_strength;
    int temperature_period;
};

// What a query is multiplied by. The host's `Temperature` says more.
INLINE float query_scale(const Rotation &rotation, int position) {
    if (position < rotation.temperature_period) return rotation.scale;
    return rotation.scale * (1.0f + rotation.temperature_strength * __logf(1.0f + position / rotation.temperature_period));
}

// One warp finishes a token's `head`th head, counting queries, then keys, then values.
// It takes SHARE values a lane at a time, so that their loads are in flight together.
template <int SHARE>
INLINE void finish_head(const Heads &heads, const Rotation &rotation, int position, const float *products,
                        int head, half_bits *to) {
    const int size = heads.size, other = head - heads.queries, pairs = rotation.pairs;
    const bool is_query = other < 0, is_value = other >= heads.keys;
    const float *from = products + (is_query ? head * heads.query_stride : heads.queries * heads.query_stride + other * size);
    const float *norm = is_query ? rotation.query_norm : is_value ? nullptr : rotation.key_norm;
    const bool is_normalized = norm || (is_value && rotation.norms_values);
    const auto weighted = [&](int index) { return from[index] * (norm ? __ldg(norm + index) : 1.0f); };
    for (int start = LANE; start < size; start += 32 * SHARE) {
        float values[SHARE];
        UNROLL for (int part = 0; part < SHARE; part++) {
            const int index = start + 32 * part;
            const bool rotates = !is_value && index < 2 * pairs;
            const bool is_second = rotation.is_interleaved ? index & 1 : index >= pairs;
            const int pair = !rotates ? 0 : rotation.is_interleaved ? index / 2 : is_second ? index - pairs : index;
            const float partner = weighted(rotation.is_interleaved ? index ^ 1 : is_second ? pair : pair + pairs);
            const size_t angle = (size_t)position * pairs + pair;
            const float value = weighted(index), cosine = __ldg(rotation.cosines + angle), sine = __ldg(rotation.sines + angle);
            values[part] = rotates ? value * cosine + (is_second ? partner : -partner) * sine : value;
        }
        const float factor = (is_normalized ? inverse_rms(from, size, rotation.epsilon) : 1.0f) * (is_query ? query_scale(rotation, position) : 1.0f);
        UNROLL for (int part = 0; part < SHARE; part++) to[start + 32 * part] = narrow(factor * values[part]);
    }
}

// A warp for each token and head.
KERNEL rotate_and_store(Heads heads, Rotation rotation, const Pass *pass, const float *products,
                        half_bits *queries, half_bits *keys, half_bits *values) {
    const int token = blockIdx.y, head = blockIdx.x * WARPS + WARP, group = heads.queries / heads.keys;
    const int position = pass->position + token, other = head - heads.queries;
    if (other >= 2 * heads.keys * rotation.has_keys) return;
    half_bits *to = other < 0
        ? queries + ((size_t)(head / group * gridDim.y + token) * group + head % group) * heads.size
        : (other < heads.keys ? keys : values) + ((size_t)(other % heads.keys) * heads.padded_slots + slot_of(heads, position)) * heads.size;
    products += (size_t)token * heads.token_stride;
    if (heads.size % 64 == 0) finish_head<2>(heads, rotation, position, products, head, to);
    else finish_head<1>(heads, rotation, position, products, head, to);
}

INLINE float gate_of(const Heads &heads, const float *products, size_t token, int head, int index) {
    if (heads.head_gates) return sigmoid(products[token * heads.token_stride + heads.head_gates + head]);
    if (heads.query_stride == heads.size) return 1.0f;
    return sigmoid(products[token * heads.token_stride + head * heads.query_stride + heads.size + index]);
}

template <int COUNT> struct alignas((COUNT & -COUNT) >= 8 ? 16 : 2 * (COUNT & -COUNT)) Halves {
    half_bits bits[COUNT];
};

// The host launches at most this many blocks for a head.
constexpr int MOST_SPLITS = 32;

// Blocks are (head, split), of 8 warps that each keep a running softmax over their own keys.
// The last block of a head to finish joins them all.
template <int SIZE>
INLINE void attend_decode(const Heads &heads, const Rotation &rotation, const Pass *pass, int skipped, half_bits *keys,
                       half_bits *values, const float *products, float *partials, u32 *finished, float *mixed) {
    constexpr int SHARE = SIZE / 32, BATCH = SIZE > 256 ? 2 : 4, PARTIAL = SIZE + 2;
    typedef Halves<SHARE> Share;
    const int head = blockIdx.x, position = pass->position + skipped;
    const Visible visible = visible_from(heads, position);
    const int sinks = SINKS - visible.first_sink, count = sinks + position + 1 - visible.first;
    const int splits = min((int)gridDim.y, (count + 8 * BATCH - 1) / (8 * BATCH));
    if (blockIdx.y >= splits) return;

    const int group = heads.queries / heads.keys, first_index = (blockIdx.y * 8 + WARP) * BATCH;
    const size_t cache = (size_t)(head / group) * heads.padded_slots;
    const auto slot_at = [&](int index) {
        return index < sinks ? visible.first_sink + index : slot_of(heads, visible.first + index - sinks);
    };
    // The token's own key and value are not in the cache yet, unless another layer has put them there.
    // Those of earlier tokens are, so they need not wait for the previous kernel.
    Share key[BATCH], value[BATCH];
    const auto load_batch = [&](int start) {
        UNROLL for (int at = 0; at < BATCH; at++) {
            const size_t row = (cache + slot_at(min(start + at, count - 1))) * 32;
            key[at] = ((const Share *)keys + row)[LANE], value[at] = ((const Share *)values + row)[LANE];
        }
    };
    if (rotation.has_keys) load_batch(first_index);
    if (WARP < 2) {
        const float *norm = WARP ? rotation.key_norm : rotation.query_norm;
        if (norm) prefetch(norm, SIZE * sizeof(float));
        prefetch((WARP ? rotation.sines : rotation.cosines) + (size_t)position * rotation.pairs, rotation.pairs * sizeof(float));
    }
    await_previous_kernel();
    if (!rotation.has_keys) load_batch(first_index);

    // Each block finishes the token's own query, key and value for itself, which saves a launch.
    // One writes the last two to the cache, and none uses them from there.
    __shared__ Share own[3][32];
    if (WARP < 1 + 2 * rotation.has_keys) {
        const int which = WARP ? heads.queries + (WARP - 1) * heads.keys + head / group : head;
        finish_head<SHARE>(heads, rotation, position, products, which, (half_bits *)own[WARP]);
    }
    __syncthreads();
    if (rotation.has_keys && blockIdx.y == 0 && head % group == 0 && WARP < 2) {
        ((Share *)(WARP ? values : keys))[(cache + slot_of(heads, position)) * 32 + LANE] = own[1 + WARP][LANE];
    }
    const Share query = own[0][LANE];
    float largest = LOWEST, total = 0.0f, sums[SHARE] = {};
    for (int start = first_index; start < count; start += splits * 8 * BATCH) {
        if (start != first_index) load_batch(start);
        UNROLL for (int at = 0; at < BATCH; at++) {
            if (rotation.has_keys && start + at >= count - 1) key[at] = own[1][LANE], value[at] = own[2][LANE];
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
    __syncthreads();
    if (threadIdx.x == 0) {
        // This publishes the block's partial result, and acquires the others'. The count wraps to zero
        // with the last block, ready for the next launch.
        u32 before;
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(finished + head), "r"(splits - 1) : "memory");
        is_last = before == splits - 1;
    }
    __syncthreads();
    if (!is_last) return;

    // Each lane weighs one split. All loads come first, so that they wait for memory together.
    for (int index = threadIdx.x; index < SIZE; index += blockDim.x) {
        const auto part_of = [&](int split, int at, float otherwise) {
            return split < splits ? __ldcg(of_head + split * PARTIAL + at) : otherwise;
        };
        const float own_largest = part_of(LANE, SIZE + 1, LOWEST), own_total = part_of(LANE, SIZE, 0.0f);
        float parts[MOST_SPLITS], sum = 0.0f;
        UNROLL for (int split = 0; split < MOST_SPLITS; split++) parts[split] = part_of(split, index, 0.0f);
        const float gate = gate_of(heads, products, 0, head, index), weight = __expf(own_largest - warp_max(own_largest));
        UNROLL for (int split = 0; split < MOST_SPLITS; split++) sum += __shfl_sync(WHOLE_WARP, weight, split) * parts[split];
        mixed[head * SIZE + index] = sum * gate / warp_sum(weight * own_total);
    }
}

// The host adds one of these for each head size of the model.
#define ATTEND_DECODE(SIZE) \
    KERNEL __launch_bounds__(256) attend_decode_##SIZE(Heads heads, Rotation rotation, const Pass *pass, int skipped, \
        half_bits *keys, half_bits *values, const float *products, float *partials, u32 *finished, float *mixed) { \
        attend_decode<SIZE>(heads, rotation, pass, skipped, keys, values, products, partials, finished, mixed); \
    }

// A warp for each row of scores, which are [key heads, tokens, group, seen] from `first_slot` on.
KERNEL softmax(Heads heads, int first_position, int tokens, int first_slot, int seen, const float *scores, half_bits *weights) {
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
