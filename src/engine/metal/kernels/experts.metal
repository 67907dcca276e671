// The routing of a mixture of experts. A *choice* is a token and one of the `used` experts that it takes.

struct ChooseExperts {
    uint count;
    uint used;
};

// A simdgroup for each token. An expert's slot among the token's choices is the number that beat it.
kernel void choose_experts(const device float *logits [[buffer(0)]],
                           const device float *biases [[buffer(1)]],
                           device uint *experts [[buffer(2)]],
                           device float *scores [[buffer(3)]],
                           constant ChooseExperts &args [[buffer(4)]],
                           uint3 group [[threadgroup_position_in_grid]],
                           ushort lane [[thread_index_in_simdgroup]]) {
    logits += group.x * args.count;
    // Each merit is worked out by the same code and then shared, so all lanes agree on the order.
    for (uint first = 0; first < args.count; first += LANES) {
        const uint own = min(first + lane, args.count - 1);
        const float score = sigmoid(logits[own]), merit = score + biases[own];
        uint slot = 0;
        for (uint start = 0; start < args.count; start += LANES) {
            const uint loaded = min(start + lane, args.count - 1);
            const float offered = start == first ? merit : sigmoid(logits[loaded]) + biases[loaded];
            for (uint other = start; other < min(start + LANES, args.count); other++) {
                const float rival = simd_shuffle(offered, (ushort)(other - start));
                if (rival > merit || (rival == merit && other < own)) slot++;
            }
        }
        if (first + lane < args.count && slot < args.used) {
            experts[group.x * args.used + slot] = own;
            scores[group.x * args.used + slot] = score;
        }
    }
}

struct SpreadRows {
    uint width;
    uint used;
};

// A thread for each value of each choice: copies the token's row to the choice's place.
kernel void spread_rows(const device float *stream [[buffer(0)]],
                        const device uint *places [[buffer(1)]],
                        device float *rows [[buffer(2)]],
                        constant SpreadRows &args [[buffer(3)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        uint3 threads [[threads_per_threadgroup]],
                        uint3 place [[thread_position_in_threadgroup]]) {
    const uint index = group.x * threads.x + place.x;
    if (index < args.width) rows[places[group.y] * args.width + index] = stream[group.y / args.used * args.width + index];
}

struct MixExperts {
    uint width;
    uint used;
    uint is_sorted;
    uint adds;
    float least_total;
};

// A thread for each value of each token: the mean of its experts' rows, weighted by their scores.
kernel void mix_experts(const device float *rows [[buffer(0)]],
                        const device uint *places [[buffer(1)]],
                        const device float *scores [[buffer(2)]],
                        device float *output [[buffer(3)]],
                        constant MixExperts &args [[buffer(4)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        uint3 threads [[threads_per_threadgroup]],
                        uint3 place [[thread_position_in_threadgroup]]) {
    const uint index = group.x * threads.x + place.x;
    if (index >= args.width) return;
    float sum = 0.0f, total = 0.0f;
    for (uint choice = group.y * args.used; choice < (group.y + 1) * args.used; choice++) {
        sum += scores[choice] * rows[(args.is_sorted ? places[choice] : choice) * args.width + index];
        total += scores[choice];
    }
    output += group.y * args.width + index;
    *output = sum / max(total, args.least_total) + (args.adds ? *output : 0.0f);
}
