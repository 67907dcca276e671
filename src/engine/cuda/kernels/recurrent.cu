// The operations that carry a state of fixed size from token to token.

struct Convolve {
    int stride;
    int tokens;
    int width;
    int is_gated;
    int taps;
    int has_biases;
};

// A causal convolution for each channel. Gated, a token's products are [b, c, v] and the output
// is c * convolve(b * v); otherwise it is silu(convolve(products)).
// The first row of blocks takes every token that reads the history, and then renews it.
KERNEL convolve(const Pass *pass, const float *products, const float *kernel, const float *biases, float *history,
                float *output, Convolve args) {
    const int stride = args.stride, tokens = args.tokens, width = args.width, is_gated = args.is_gated, taps = args.taps;
    const int channel = blockIdx.x * blockDim.x + threadIdx.x, kept = taps - 1;
    if (channel >= width) return;
    const bool is_fresh = pass->position == 0;
    for (int tap = 0; tap < taps && blockIdx.y == 0; tap++) {
        prefetch(kernel + tap * width + channel, sizeof(float), 1);
        if (tap < kept) prefetch(history + tap * width + channel, sizeof(float), 1);
    }
    await_previous_kernel();
    const auto signal = [&](int token) {
        if (token < 0) return is_fresh ? 0.0f : history[(kept + token) * width + channel];
        const float *row = products + (size_t)token * stride + channel;
        return is_gated ? row[0] * row[2 * width] : row[0];
    };
    constexpr int FEW_TAPS = 4;
    if (tokens == 1 && taps <= FEW_TAPS) {
        // In the loops below each load would wait for the one before, and a decode step for them all.
        float signals[FEW_TAPS], weights[FEW_TAPS];
        UNROLL for (int tap = 0; tap < FEW_TAPS; tap++) {
            signals[tap] = tap < kept && !is_fresh ? history[tap * width + channel] : 0.0f;
            weights[tap] = tap < taps ? kernel[tap * width + channel] : 0.0f;
        }
        const float own = signal(0), gate = is_gated ? products[width + channel] : 0.0f;
        float sum = args.has_biases ? biases[channel] : 0.0f;
        UNROLL for (int tap = 0; tap < FEW_TAPS; tap++) {
            const float value = tap == kept ? own : signals[tap];
            sum += weights[tap] * value;
            if (tap > 0 && tap < taps) history[(tap - 1) * width + channel] = value;
        }
        output[channel] = is_gated ? sum * gate : silu(sum);
        return;
    }
    const int end = min(tokens, kept + (int)blockIdx.y);
    for (int token = blockIdx.y ? kept + blockIdx.y - 1 : 0; token < end; token++) {
        float sum = args.has_biases ? biases[channel] : 0.0f;
        for (int tap = 0; tap < taps; tap++) sum += kernel[tap * width + channel] * signal(token - kept + tap);
        output[(size_t)token * width + channel] =
            is_gated ? sum * products[(size_t)token * stride + width + channel] : silu(sum);
    }
    if (blockIdx.y) return;
    for (int age = 0; age < kept; age++) history[age * width + channel] = signal(tokens - kept + age);
}

// ln(1 + exp(value)), in a form that cannot overflow.
INLINE float softplus(float value) { return fmaxf(value, 0.0f) + log1pf(__expf(-fabsf(value))); }

// A state's column has at most 256 values, so a lane holds at most this many.
constexpr int MOST_PER_LANE = 8;

struct DeltaRule {
    int gate_stride;
    int tokens;
    int key_heads;
    int value_heads;
    int size;
    float epsilon;
};

// A warp for each column of each head's state, which it holds in registers over all tokens.
// `signals` is [q, k, v] for each token, and `gates` points at the first token's [beta, alpha].
KERNEL delta_rule(const Pass *pass, const float *signals, const float *gates, const float *step_biases,
                  const float *rates, float *states, float *output, DeltaRule args) {
    const auto [gate_stride, tokens, key_heads, value_heads, size, epsilon] = args;
    const int column = blockIdx.x * WARPS + WARP, head = column / size, keys = key_heads * size;
    float *own = states + (size_t)column * size;
    float state[MOST_PER_LANE];
    await_previous_kernel();
    UNROLL for (int part = 0; part < MOST_PER_LANE; part++) {
        state[part] = pass->position > 0 && 32 * part < size ? own[32 * part + LANE] : 0.0f;
    }
    for (int token = 0; token < tokens; token++) {
        const float *row = signals + (size_t)token * (2 * keys + value_heads * size);
        const float *gate = gates + (size_t)token * gate_stride + head;
        const float decay = __expf(rates[head] * softplus(gate[value_heads] + step_biases[head]));
        float query[MOST_PER_LANE], key[MOST_PER_LANE], query_squares = 0.0f, key_squares = 0.0f, recalled = 0.0f, answer = 0.0f;
        UNROLL for (int part = 0; part < MOST_PER_LANE; part++) {
            const int at = head % key_heads * size + 32 * part + LANE;
            query[part] = 32 * part < size ? row[at] : 0.0f, key[part] = 32 * part < size ? row[keys + at] : 0.0f;
            query_squares += query[part] * query[part], key_squares += key[part] * key[part];
            state[part] *= decay;
            recalled += state[part] * key[part];
        }
        const float key_factor = rsqrtf(warp_sum(key_squares) + epsilon);
        const float change = sigmoid(gate[0]) * (row[2 * keys + column] - key_factor * warp_sum(recalled));
        UNROLL for (int part = 0; part < MOST_PER_LANE; part++) {
            state[part] += key[part] * key_factor * change;
            answer += state[part] * query[part];
        }
        answer = warp_sum(answer) * rsqrtf((warp_sum(query_squares) + epsilon) * size);
        if (LANE == 0) output[(size_t)token * value_heads * size + column] = answer;
    }
    UNROLL for (int part = 0; part < MOST_PER_LANE; part++) if (32 * part < size) own[32 * part + LANE] = state[part];
}

struct GateHeads {
    int size;
    int heads;
    int gate_stride;
    float epsilon;
};

// A warp for each head and token: normalizes the head, and multiplies it by silu(gate).
KERNEL gate_heads(const float *norm, const float *gates, float *heads, GateHeads args) {
    const auto [size, head_count, gate_stride, epsilon] = args;
    heads += ((size_t)blockIdx.y * head_count + blockIdx.x) * size;
    gates += (size_t)blockIdx.y * gate_stride + blockIdx.x * size;
    await_previous_kernel();
    const float factor = inverse_rms(heads, size, epsilon);
    for (int index = LANE; index < size; index += 32) heads[index] *= factor * norm[index] * silu(gates[index]);
}

struct SelectiveScan {
    int gate_stride;
    int tokens;
    int heads;
    int head_size;
    int groups;
    int state_size;
};

// Mamba-2, with a warp for each column of each head's state. `signals` is [v, b, c] for each token,
// `gates` points at the first token's [gate, steps], and `of_heads` is [step biases, rates, skips].
KERNEL selective_scan(const Pass *pass, const float *signals, const float *gates, const float *of_heads,
                      float *states, float *output, SelectiveScan args) {
    const auto [gate_stride, tokens, heads, head_size, groups, size] = args;
    const int column = blockIdx.x * WARPS + WARP, head = column / head_size, inner = heads * head_size;
    const float step_bias = of_heads[head], rate = of_heads[heads + head], skip = of_heads[2 * heads + head];
    const int key_start = inner + head / (heads / groups) * size + LANE, query_start = key_start + groups * size;
    float *own = states + (size_t)column * size + LANE;
    float state[MOST_PER_LANE];
    await_previous_kernel();
    UNROLL for (int part = 0; part < MOST_PER_LANE; part++) {
        state[part] = pass->position > 0 && 32 * part < size ? own[32 * part] : 0.0f;
    }
    for (int token = 0; token < tokens; token++) {
        const float *row = signals + (size_t)token * (inner + 2 * groups * size), *gate = gates + (size_t)token * gate_stride;
        const float step = softplus(gate[inner + head] + step_bias), decay = __expf(rate * step), value = row[column];
        float answer = 0.0f;
        UNROLL for (int part = 0; part < MOST_PER_LANE; part++) {
            if (32 * part >= size) continue;
            state[part] = state[part] * decay + row[key_start + 32 * part] * step * value;
            answer += state[part] * row[query_start + 32 * part];
        }
        answer = warp_sum(answer) + skip * value;
        if (LANE == 0) output[(size_t)token * inner + column] = answer * silu(gate[column]);
    }
    UNROLL for (int part = 0; part < MOST_PER_LANE; part++) if (32 * part < size) own[32 * part] = state[part];
}

struct NormGroups {
    int size;
    int groups;
    float epsilon;
};

// A warp for each group of heads and each token. Each group has its own weights.
KERNEL norm_groups(const float *norm, float *values, NormGroups args) {
    const auto [size, groups, epsilon] = args;
    values += ((size_t)blockIdx.y * groups + blockIdx.x) * size;
    await_previous_kernel();
    const float factor = inverse_rms(values, size, epsilon);
    for (int index = LANE; index < size; index += 32) values[index] *= factor * norm[blockIdx.x * size + index];
}
