// The two ends of a pass, and the residual stream between them.

// A block for each token. It also clears the last pass's pick.
KERNEL embed(Stack table, const Pass *pass, float scale, float *stream, u64 *pick) {
    const int runs = table.columns / 8;
    const Row row = row_of(table.matrices[0], pass->ids[blockIdx.x]);
    await_previous_kernel();
    for (int run = threadIdx.x; run < runs; run += blockDim.x) {
        float values[8];
        WITH_FORMAT(row.format, load_eight<FORMAT>(row, run, values))
        UNROLL for (int at = 0; at < 8; at++) stream[((size_t)blockIdx.x * runs + run) * 8 + at] = scale * values[at];
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) *pick = 0;
}

struct MixLayerInputs {
    int size;
    int layers;
    float epsilon;
};

// A warp for each layer and token: inputs = (inputs + norm(products)) / sqrt(2).
KERNEL mix_layer_inputs(const float *products, const float *norm, float *inputs, MixLayerInputs args) {
    const size_t start = ((size_t)blockIdx.y * args.layers + blockIdx.x) * args.size;
    await_previous_kernel();
    const float factor = inverse_rms(products + start, args.size, args.epsilon);
    for (int index = LANE; index < args.size; index += 32) {
        inputs[start + index] = 0.70710678f * (inputs[start + index] + factor * norm[index] * products[start + index]);
    }
}

struct AddUpdate {
    int width;
    int has_norm;
    float epsilon;
    float scale;
};

// A block for each token: stream = scale * (stream + norm(update)).
KERNEL add_update(const float *update, const float *norm, float *stream, AddUpdate args) {
    const auto [width, has_norm, epsilon, scale] = args;
    update += (size_t)blockIdx.x * width, stream += (size_t)blockIdx.x * width;
    if (has_norm && WARP == WARPS - 1) prefetch(norm, width * sizeof(float));
    await_previous_kernel();
    float squares = 0.0f;
    _Pragma("unroll 4") for (int index = threadIdx.x; index < width; index += blockDim.x) squares += update[index] * update[index];
    const float factor = rsqrtf(block_sum(squares) / width + epsilon);
    _Pragma("unroll 4") for (int index = threadIdx.x; index < width; index += blockDim.x) {
        stream[index] = scale * (stream[index] + update[index] * (has_norm ? factor * norm[index] : 1.0f));
    }
}

// The pick is the logit's bits, made to sort as numbers do, above the inverse of its id.
// All ones means that some logit is not finite.
KERNEL argmax(const float *logits, const u8 *is_masked, int vocabulary, u64 *pick) {
    u64 best = 0;
    if (WARP == 0) prefetch(is_masked + 1024 * blockIdx.x, min(1024, vocabulary - 1024 * (int)blockIdx.x));
    await_previous_kernel();
    for (u32 id = blockIdx.x * blockDim.x + threadIdx.x; id < vocabulary; id += gridDim.x * blockDim.x) {
        const u32 bits = __float_as_uint(logits[id]);
        const u64 ranked = (u64)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~id;
        best = max(best, !is_finite(logits[id]) ? ~0ull : is_masked[id] ? 0ull : ranked);
    }
    UNROLL for (int step = 16; step; step >>= 1) best = max(best, __shfl_xor_sync(WHOLE_WARP, best, step));
    if (LANE == 0) atomicMax(pick, best);
}
