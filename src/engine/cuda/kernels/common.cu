// What all kernels share. NVRTC has no headers, so half precision goes through PTX.

typedef unsigned char u8;
typedef unsigned short half_bits;
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define LANE (threadIdx.x & 31)
#define WARP (threadIdx.x >> 5)
#define WARPS (blockDim.x >> 5)

constexpr u32 WHOLE_WARP = 0xffffffff;
constexpr float LOWEST = -3e38f;

// Written by the host before each pass, so that a captured graph holds no position.
struct Pass {
    int position;
    u32 ids[1];
};

// From Hopper on, a decode step's kernels overlap: each lets the next one start, which then finds
// its weights and waits here. Every kernel of the step must call this before it touches memory
// that a kernel writes. Elsewhere, and outside a graph, a kernel starts after the last has ended.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE float widen(half_bits bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE half_bits narrow(float value) {
    half_bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE bool is_finite(float value) { return (__float_as_uint(value) & 0x7f800000) != 0x7f800000; }
INLINE float sigmoid(float value) { return 1.0f / (1.0f + __expf(-value)); }
INLINE float silu(float value) { return value * sigmoid(value); }

// The tanh approximation, through (1 + tanh(y)) / 2 = sigmoid(2 y).
INLINE float gelu(float value) {
    return value * sigmoid(1.595769f * value * (1.0f + 0.044715f * value * value));
}

INLINE float warp_sum(float value) {
    UNROLL for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

INLINE float warp_max(float value) {
    UNROLL for (int step = 16; step; step >>= 1) {
        value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    }
    return value;
}

// Every thread of the block must call these two, and each at most once in a kernel.
INLINE float block_sum(float value) {
    __shared__ float of_warp[32];
    value = warp_sum(value);
    if (LANE == 0) of_warp[WARP] = value;
    __syncthreads();
    return warp_sum(LANE < WARPS ? of_warp[LANE] : 0.0f);
}

INLINE float block_max(float value) {
    __shared__ float of_warp[32];
    value = warp_max(value);
    if (LANE == 0) of_warp[WARP] = value;
    __syncthreads();
    return warp_max(LANE < WARPS ? of_warp[LANE] : LOWEST);
}

// By a team of neighbouring lanes, a power of two in number.
INLINE void prefetch(const void *start, int bytes, int lanes = 32) {
    _Pragma("unroll 1") for (int byte = 128 * (LANE & lanes - 1); byte < bytes; byte += 128 * lanes) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"((const char *)start + byte));
    }
}

// One over the root mean square of `size` values, worked out by one warp.
INLINE float inverse_rms(const float *values, int size, float epsilon) {
    float squares = 0.0f;
    _Pragma("unroll 8") for (int index = LANE; index < size; index += 32) squares += values[index] * values[index];
    return rsqrtf(warp_sum(squares) / size + epsilon);
}
