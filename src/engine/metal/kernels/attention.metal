// Attention over an f16 cache of [key heads, padded slots, size]. The host defines HEAD_SIZE.
//
// A token's products are its query heads, then its key heads, then its value heads.

// The first tokens, which a rotating cache never drops.
#define SINKS 4

struct HeadShape {
    uint query_heads;
    uint key_value_heads;
    uint size;
    // From one query head to the next in a token's products. A gate follows its head.
    uint query_stride;
    // Where in a token's products the gates of whole heads start. 0 if there are none.
    uint head_gates;
    // From one token's products to the next's.
    uint token_stride;
    uint slots;
    uint padded_slots;
    // What a rotating cache keeps, and what the layer sees. Each is the context if unlimited.
    uint kept;
    uint window;
};

struct Layer {
    HeadShape shape;
    // Rope turns this many pairs at the start of a head.
    uint pairs;
    uint is_interleaved;
    uint has_query_norm;
    uint has_key_norm;
    uint norms_values;
    // 0 where the layer reads another's cache.
    uint has_keys;
    float epsilon;
    float scale;
    float temperature_strength;
    uint temperature_period;
    // The position of the first token, its slot, and how many tokens there are.
    uint position;
    uint slot;
    uint tokens;
};

// Value `index` of a head, times its norm's weight and rotated. The norm's factor is still owed.
inline float rotated(constant Layer &layer, const device float *head, const device float *norm, bool has_norm,
                     const device float *cosines, const device float *sines, uint position, uint index) {
    const float value = head[index] * (has_norm ? norm[index] : 1.0f);
    if (index >= 2 * layer.pairs) return value;
    const bool is_second = layer.is_interleaved ? index % 2 == 1 : index >= layer.pairs;
    const uint pair = layer.is_interleaved ? index / 2 : is_second ? index - layer.pairs : index;
    const uint other = layer.is_interleaved ? index ^ 1 : is_second ? pair : pair + layer.pairs;
    const float partner = head[other] * (has_norm ? norm[other] : 1.0f);
    const uint angle = position * layer.pairs + pair;
    return value * cosines[angle] + (is_second ? partner : -partner) * sines[angle];
}

// What a query is multiplied by. The host's `Temperature` says more.
inline float query_scale(constant Layer &layer, uint position) {
    if (position < layer.temperature_period) return layer.scale;
    return layer.scale * (1.0f + layer.temperature_strength * log(1.0f + (float)(position / layer.temperature_period)));
}

inline float head_factor(constant Layer &layer, const device float *head, bool is_normalized, ushort lane) {
    return is_normalized ? inverse_rms(head, HEAD_SIZE, layer.epsilon, lane) : 1.0f;
}

// Counts key heads, and then value heads.
inline uint key_offset(constant Layer &layer, uint head) {
    return layer.shape.query_heads * layer.shape.query_stride + head * HEAD_SIZE;
}

inline ulong cache_offset(constant Layer &layer, uint key_head, uint slot) {
    return ((ulong)key_head * layer.shape.padded_slots + slot) * HEAD_SIZE;
}

// `products` are one token's.
inline float gate_of(constant HeadShape &shape, const device float *products, uint head, uint index) {
    if (shape.head_gates) return sigmoid(products[shape.head_gates + head]);
    return shape.query_stride == HEAD_SIZE ? 1.0f : sigmoid(products[head * shape.query_stride + HEAD_SIZE + index]);
}

// One token.

// A team of lanes shares one key, each with FOURS runs of four values.
#define TEAM (HEAD_SIZE % 128 == 0 ? 32 : HEAD_SIZE % 64 == 0 ? 16 : 8)
#define TEAMS (LANES / TEAM)
#define FOURS (HEAD_SIZE / TEAM / 4)
// A partial result is the weighted sum of values, the sum of weights, and the largest score.
#define PARTIAL_LENGTH (HEAD_SIZE + 2)

struct Decode {
    Layer layer;
    // The ranges of slots to read from the cache. They leave out a key that is not stored yet.
    uint starts[3];
    uint lengths[3];
    // How many simdgroups share a head's keys. At most 32.
    uint splits;
};

inline uint slot_at(constant Decode &args, uint index) {
    if (index < args.lengths[0]) return args.starts[0] + index;
    index -= args.lengths[0];
    return index < args.lengths[1] ? args.starts[1] + index : args.starts[2] + index - args.lengths[1];
}

inline float team_sum(float value) {
    UNROLL for (ushort distance = TEAM / 2; distance > 0; distance /= 2) value += simd_shuffle_xor(value, distance);
    return value;
}

// A simdgroup for each head and split. It keeps a running softmax over 32 keys at a time.
kernel void attend_decode(const device float *products [[buffer(0)]],
                          const device float *query_norm [[buffer(1)]],
                          const device float *key_norm [[buffer(2)]],
                          const device float *cosines [[buffer(3)]],
                          const device float *sines [[buffer(4)]],
                          device half *keys [[buffer(5)]],
                          device half *values [[buffer(6)]],
                          device float *partials [[buffer(7)]],
                          constant Decode &args [[buffer(8)]],
                          uint3 group [[threadgroup_position_in_grid]],
                          ushort lane [[thread_index_in_simdgroup]]) {
    constant Layer &layer = args.layer;
    const uint head = group.x, split = group.y;
    const uint sharers = layer.shape.query_heads / layer.shape.key_value_heads, key_head = head / sharers;
    const ushort team = lane / TEAM, member = lane % TEAM;
    keys += cache_offset(layer, key_head, 0) + 4 * member;
    values += cache_offset(layer, key_head, 0) + 4 * member;

    const device float *own_query = products + head * layer.shape.query_stride;
    const float query_factor = query_scale(layer, layer.position) * head_factor(layer, own_query, layer.has_query_norm, lane);
    float query[4 * FOURS], sums[4 * FOURS], largest = LOWEST, total = 0.0f;
    UNROLL for (int at = 0; at < 4 * FOURS; at++) {
        const uint index = 4 * (member + at / 4 * TEAM) + at % 4;
        query[at] = query_factor * rotated(layer, own_query, query_norm, layer.has_query_norm, cosines, sines, layer.position, index);
        sums[at] = 0.0f;
    }

    // The first split starts from the token's own key and value, which saves a dispatch.
    // One head stores them, and none reads them from the cache.
    if (layer.has_keys && split == 0) {
        const device float *own_key = products + key_offset(layer, key_head);
        const device float *own_value = products + key_offset(layer, layer.shape.key_value_heads + key_head);
        const float key_factor = head_factor(layer, own_key, layer.has_key_norm, lane);
        const float value_factor = head_factor(layer, own_value, layer.norms_values, lane);
        float score = 0.0f;
        UNROLL for (int at = 0; at < 4 * FOURS; at++) {
            const uint place = at / 4 * 4 * TEAM + at % 4, index = 4 * member + place;
            const half key = (half)(key_factor * rotated(layer, own_key, key_norm, layer.has_key_norm, cosines, sines, layer.position, index));
            const half value = (half)(value_factor * own_value[index]);
            score += query[at] * (float)key;
            if (team == 0) sums[at] = (float)value;
            if (team == 0 && head % sharers == 0) {
                keys[layer.slot * HEAD_SIZE + place] = key;
                values[layer.slot * HEAD_SIZE + place] = value;
            }
        }
        largest = team_sum(score);
        total = lane == 0 ? 1.0f : 0.0f;
    }

    const uint count = args.lengths[0] + args.lengths[1] + args.lengths[2];
    for (uint first = split * LANES; first < count; first += args.splits * LANES) {
        // Each team takes a key at every turn, and each member keeps one turn's score.
        float score = LOWEST;
        #pragma unroll(4)
        for (ushort turn = 0; turn < TEAM; turn++) {
            const uint slot = slot_at(args, min(first + turn * TEAMS + team, count - 1));
            float product = 0.0f;
            UNROLL for (int four = 0; four < FOURS; four++) {
                const half4 key = ((const device half4 *)(keys + slot * HEAD_SIZE))[four * TEAM];
                UNROLL for (int at = 0; at < 4; at++) product += query[4 * four + at] * (float)key[at];
            }
            product = team_sum(product);
            if (member == turn) score = product;
        }

        const float next_largest = max(largest, simd_max(score)), shrink = exp(largest - next_largest);
        const float own_weight = first + member * TEAMS + team < count ? exp(score - next_largest) : 0.0f;
        largest = next_largest;
        total = total * shrink + own_weight;
        UNROLL for (int at = 0; at < 4 * FOURS; at++) sums[at] *= shrink;

        #pragma unroll(4)
        for (ushort turn = 0; turn < TEAM; turn++) {
            const uint slot = slot_at(args, min(first + turn * TEAMS + team, count - 1));
            const float weight = simd_shuffle(own_weight, (ushort)(team * TEAM + turn));
            UNROLL for (int four = 0; four < FOURS; four++) {
                const half4 value = ((const device half4 *)(values + slot * HEAD_SIZE))[four * TEAM];
                UNROLL for (int at = 0; at < 4; at++) sums[4 * four + at] += weight * (float)value[at];
            }
        }
    }

    partials += (head * args.splits + split) * PARTIAL_LENGTH;
    UNROLL for (int at = 0; at < 4 * FOURS; at++) {
        UNROLL for (ushort distance = TEAM; distance < LANES; distance *= 2) sums[at] += simd_shuffle_xor(sums[at], distance);
        if (team == 0) partials[4 * (member + at / 4 * TEAM) + at % 4] = sums[at];
    }
    total = simd_sum(total);
    if (lane == 0) {
        partials[HEAD_SIZE] = total;
        partials[HEAD_SIZE + 1] = largest;
    }
}

// A simdgroup for every 32 values of each head. Each lane weighs one split.
// Barriers order only one threadgroup, so this cannot be the end of `attend_decode`.
kernel void join_splits(const device float *products [[buffer(0)]],
                        const device float *partials [[buffer(1)]],
                        device float *output [[buffer(2)]],
                        constant Decode &args [[buffer(3)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        ushort lane [[thread_index_in_simdgroup]]) {
    const uint head = group.x, index = group.y * LANES + lane;
    partials += head * args.splits * PARTIAL_LENGTH;
    const float total = lane < args.splits ? partials[lane * PARTIAL_LENGTH + HEAD_SIZE] : 0.0f;
    const float largest = lane < args.splits ? partials[lane * PARTIAL_LENGTH + HEAD_SIZE + 1] : LOWEST;
    float weight = exp(largest - simd_max(largest));
    weight /= simd_sum(weight * total);
    float sum = 0.0f;
    for (ushort split = 0; split < args.splits; split++) sum += simd_shuffle(weight, split) * partials[split * PARTIAL_LENGTH + index];
    output[head * HEAD_SIZE + index] = sum * gate_of(args.layer.shape, products, head, index);
}

// Several tokens, which lie in neighbouring slots.

// A simdgroup for each key head and token.
kernel void store_keys_values(const device float *products [[buffer(0)]],
                              const device float *key_norm [[buffer(1)]],
                              const device float *cosines [[buffer(2)]],
                              const device float *sines [[buffer(3)]],
                              device half *keys [[buffer(4)]],
                              device half *values [[buffer(5)]],
                              constant Layer &layer [[buffer(6)]],
                              uint3 group [[threadgroup_position_in_grid]],
                              ushort lane [[thread_index_in_simdgroup]]) {
    const uint key_head = group.x, token = group.y;
    products += token * layer.shape.token_stride;
    const device float *key = products + key_offset(layer, key_head);
    const device float *value = products + key_offset(layer, layer.shape.key_value_heads + key_head);
    const float key_factor = head_factor(layer, key, layer.has_key_norm, lane);
    const float value_factor = head_factor(layer, value, layer.norms_values, lane);
    const ulong start = cache_offset(layer, key_head, layer.slot + token);
    for (uint index = lane; index < HEAD_SIZE; index += LANES) {
        keys[start + index] = (half)(key_factor * rotated(layer, key, key_norm, layer.has_key_norm, cosines, sines, layer.position + token, index));
        values[start + index] = (half)(value_factor * value[index]);
    }
}

// The slots that a token sees: the sinks from `first_sink` on, and those from `oldest` to `newest`,
// which may wrap round. It mirrors `CacheLayout::visible` in the host code.
struct Visible {
    uint first_sink;
    uint oldest;
    uint newest;
};

inline uint slot_of(constant HeadShape &shape, uint position) {
    return position < shape.slots ? position : SINKS + (position - SINKS) % (shape.slots - SINKS);
}

inline void find_visible(constant HeadShape &shape, uint position, thread Visible &visible) {
    const uint first = position + 1 - min(position + 1, shape.window);
    visible.first_sink = first;
    visible.oldest = position < shape.kept ? first : slot_of(shape, max(first, position + 1 + SINKS - shape.kept));
    visible.newest = slot_of(shape, position);
}

// Whether any of the slots from `first` to `last` is visible.
inline bool sees_any(constant HeadShape &shape, thread const Visible &visible, uint first, uint last) {
    if (max(first, visible.first_sink) <= min(min(last, visible.newest), (uint)SINKS - 1)) return true;
    if (visible.oldest <= visible.newest) return last >= visible.oldest && first <= visible.newest;
    return last >= SINKS && first < shape.slots && (last >= visible.oldest || first <= visible.newest);
}

#define TILE_QUERIES 8
#define TILE_KEYS 64
// Each of four simdgroups sums a quarter of a head's values, as so many 8 x 8 matrices.
#define SUM_MATRICES (HEAD_SIZE / 32)

// 128 threads for eight tokens of one head, with a running softmax over 64 keys at a time.
// The matrix products are shared out by keys and by values, and the softmax by tokens.
kernel void attend_prefill(const device float *products [[buffer(0)]],
                           const device float *query_norm [[buffer(1)]],
                           const device float *cosines [[buffer(2)]],
                           const device float *sines [[buffer(3)]],
                           const device half *keys [[buffer(4)]],
                           const device half *values [[buffer(5)]],
                           device float *output [[buffer(6)]],
                           constant Layer &layer [[buffer(7)]],
                           threadgroup uchar *memory [[threadgroup(0)]],
                           uint3 group [[threadgroup_position_in_grid]],
                           ushort simd_index [[simdgroup_index_in_threadgroup]],
                           ushort lane [[thread_index_in_simdgroup]]) {
    // The results take the place of the queries.
    threadgroup half *queries = (threadgroup half *)memory;
    threadgroup float *results = (threadgroup float *)memory;
    threadgroup float *scores = results + TILE_QUERIES * HEAD_SIZE;
    threadgroup float *weights = scores + TILE_QUERIES * TILE_KEYS;
    // A diagonal matrix, which rescales each token's sums to its new largest score.
    threadgroup float *shrinks = weights + TILE_QUERIES * TILE_KEYS;

    constant HeadShape &shape = layer.shape;
    const uint head = group.y, first_token = group.x * TILE_QUERIES, key_head = head / (shape.query_heads / shape.key_value_heads);
    keys += cache_offset(layer, key_head, 0);
    values += cache_offset(layer, key_head, 0) + simd_index * 8 * SUM_MATRICES;

    Visible visible[2];
    float largest[2], total[2];
    UNROLL for (int own = 0; own < 2; own++) {
        // Rows beyond the last token repeat it.
        const uint row = 2 * simd_index + own, token = min(first_token + row, layer.tokens - 1);
        const device float *query = products + token * shape.token_stride + head * shape.query_stride;
        const float factor = query_scale(layer, layer.position + token) * head_factor(layer, query, layer.has_query_norm, lane);
        for (uint index = lane; index < HEAD_SIZE; index += LANES) {
            queries[row * HEAD_SIZE + index] =
                (half)(factor * rotated(layer, query, query_norm, layer.has_query_norm, cosines, sines, layer.position + token, index));
        }
        find_visible(shape, layer.position + token, visible[own]);
        largest[own] = LOWEST;
        total[own] = 0.0f;
    }
    Visible to_any;
    find_visible(shape, layer.position + first_token, to_any);
    to_any.newest = layer.slot + min(first_token + TILE_QUERIES, layer.tokens) - 1;
    simdgroup_float8x8 sums[SUM_MATRICES];
    UNROLL for (int at = 0; at < SUM_MATRICES; at++) sums[at] = make_filled_simdgroup_matrix<float, 8>(0.0f);
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (uint first_slot = 0; first_slot < shape.slots; first_slot += TILE_KEYS) {
        if (!sees_any(shape, to_any, first_slot, first_slot + TILE_KEYS - 1)) continue;
        UNROLL for (int own = 0; own < 2; own++) {
            const uint first_key = 16 * simd_index + 8 * own;
            simdgroup_float8x8 product = make_filled_simdgroup_matrix<float, 8>(0.0f);
            #pragma unroll(4)
            for (uint index = 0; index < HEAD_SIZE; index += 8) {
                simdgroup_half8x8 of_queries, of_keys;
                simdgroup_load(of_queries, queries + index, HEAD_SIZE);
                simdgroup_load(of_keys, keys + (first_slot + first_key) * HEAD_SIZE + index, HEAD_SIZE, 0, true);
                simdgroup_multiply_accumulate(product, of_queries, of_keys, product);
            }
            simdgroup_store(product, scores + first_key, TILE_KEYS);
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);

        UNROLL for (int own = 0; own < 2; own++) {
            const uint row = 2 * simd_index + own;
            bool is_seen[2];
            float score[2];
            UNROLL for (int at = 0; at < 2; at++) {
                const uint key = at * LANES + lane;
                is_seen[at] = sees_any(shape, visible[own], first_slot + key, first_slot + key);
                score[at] = is_seen[at] ? scores[row * TILE_KEYS + key] : LOWEST;
            }
            const float next_largest = max(largest[own], simd_max(max(score[0], score[1])));
            const float shrink = exp(largest[own] - next_largest);
            largest[own] = next_largest;
            total[own] *= shrink;
            UNROLL for (int at = 0; at < 2; at++) {
                const float weight = is_seen[at] ? exp(score[at] - next_largest) : 0.0f;
                weights[row * TILE_KEYS + at * LANES + lane] = weight;
                total[own] += weight;
            }
            if (lane < 8) shrinks[row * 8 + lane] = lane == row ? shrink : 0.0f;
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);

        simdgroup_float8x8 of_shrinks;
        simdgroup_load(of_shrinks, shrinks, 8);
        UNROLL for (int at = 0; at < SUM_MATRICES; at++) simdgroup_multiply(sums[at], of_shrinks, sums[at]);
        for (uint first_key = 0; first_key < TILE_KEYS; first_key += 8) {
            simdgroup_float8x8 of_weights;
            simdgroup_load(of_weights, weights + first_key, TILE_KEYS);
            UNROLL for (int at = 0; at < SUM_MATRICES; at++) {
                simdgroup_half8x8 of_values;
                simdgroup_load(of_values, values + (first_slot + first_key) * HEAD_SIZE + 8 * at, HEAD_SIZE);
                simdgroup_multiply_accumulate(sums[at], of_weights, of_values, sums[at]);
            }
        }
    }

    UNROLL for (int at = 0; at < SUM_MATRICES; at++) simdgroup_store(sums[at], results + 8 * (simd_index * SUM_MATRICES + at), HEAD_SIZE);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int own = 0; own < 2; own++) {
        const uint row = 2 * simd_index + own, token = first_token + row;
        const float inverse = 1.0f / simd_sum(total[own]);
        for (uint index = lane; index < HEAD_SIZE && token < layer.tokens; index += LANES) {
            output[(token * shape.query_heads + head) * HEAD_SIZE + index] =
                inverse * results[row * HEAD_SIZE + index] * gate_of(shape, products + token * shape.token_stride, head, index);
        }
    }
}
