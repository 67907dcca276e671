// The routing of a mixture of experts. A *choice* is a token and one of the `used` experts that it takes.

constexpr int MOST_EXPERTS = 256;

struct ChooseExperts {
    int count;
    int used;
};

// A warp for each token. An expert's slot among the token's choices is the number that beat it.
KERNEL choose_experts(const float *logits, const float *biases, u32 *experts, float *scores, ChooseExperts args) {
    __shared__ float merits[MOST_EXPERTS];
    logits += (size_t)blockIdx.x * args.count;
    await_previous_kernel();
    for (int own = LANE; own < args.count; own += 32) merits[own] = sigmoid(logits[own]) + biases[own];
    __syncthreads();
    for (int own = LANE; own < args.count; own += 32) {
        int slot = 0;
        for (int other = 0; other < args.count; other++) {
            slot += merits[other] > merits[own] || (merits[other] == merits[own] && other < own);
        }
        if (slot >= args.used) continue;
        experts[blockIdx.x * args.used + slot] = own;
        scores[blockIdx.x * args.used + slot] = sigmoid(logits[own]);
    }
}

struct SpreadRows {
    int width;
    int used;
};

// A thread for each value of each choice: copies the token's row to the choice's place.
KERNEL spread_rows(const float *stream, const u32 *places, float *rows, SpreadRows args) {
    const size_t index = blockIdx.x * blockDim.x + threadIdx.x, width = args.width;
    if (index < width) rows[places[blockIdx.y] * width + index] = stream[blockIdx.y / args.used * width + index];
}

struct MixExperts {
    int width;
    int used;
    int is_sorted;
    int adds;
    float least_total;
};

// A thread for each value of each token: the mean of its experts' rows, weighted by their scores.
KERNEL mix_experts(const float *rows, const u32 *places, const float *scores, float *output, MixExperts args) {
    const size_t index = blockIdx.x * blockDim.x + threadIdx.x, width = args.width;
    await_previous_kernel();
    if (index >= width) return;
    float sum = 0.0f, total = 0.0f;
    for (u32 choice = blockIdx.y * args.used; choice < (blockIdx.y + 1) * args.used; choice++) {
        sum += scores[choice] * rows[(args.is_sorted ? places[choice] : choice) * width + index];
        total += scores[choice];
    }
    output += blockIdx.y * width + index;
    *output = sum / fmaxf(total, args.least_total) + (args.adds ? *output : 0.0f);
}
