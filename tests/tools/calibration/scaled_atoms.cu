// One product for each block-scaled form of mma.sync. CUTLASS says which lane holds which element
// and which scale, so these layouts owe nothing to our own reading of the manual.
#include <cute/tensor.hpp>

using namespace cute;

// Packs this lane's elements of a matrix that has a byte for each, column after column.
template <class Layout, int Bits, int Count>
__device__ void gather(uint32_t (&words)[Count], const uint8_t *matrix) {
    for (int i = 0; i < Count * 32 / Bits; i++)
        words[i * Bits / 32] |= uint32_t(matrix[Layout{}(threadIdx.x, i)]) << i * Bits % 32;
}

// The scales have a byte for each run, and the layout a place for each element.
template <class Layout, int Lines, int Run> __device__ uint32_t gather_scales(const uint8_t *all) {
    uint32_t word = 0;
    for (int run = 0; run < size<1>(Layout{}) / Run; run++)
        word |= uint32_t(all[Layout{}(threadIdx.x, 0) + run * Lines]) << 8 * run;
    return word;
}

template <class Instruction>
__device__ void multiply(const uint8_t *a, const uint8_t *a_scales, const uint8_t *b,
                         const uint8_t *b_scales, float *c) {
    using Traits = MMA_Traits<Instruction>;
    constexpr int bits = sizeof_bits_v<typename Traits::ValTypeA>;
    uint32_t x[4] = {}, y[2] = {};
    gather<typename Traits::ALayout, bits>(x, a);
    gather<typename Traits::BLayout, bits>(y, b);
    uint32_t left = gather_scales<typename Traits::SFALayout, 16, Traits::SFVecSize>(a_scales);
    uint32_t right = gather_scales<typename Traits::SFBLayout, 8, Traits::SFVecSize>(b_scales);
    auto sum = [&](int i) -> float & { return c[typename Traits::CLayout{}(threadIdx.x, i)]; };
    Instruction::fma(sum(0), sum(1), sum(2), sum(3), x[0], x[1], x[2], x[3], y[0], y[1], sum(0),
                     sum(1), sum(2), sum(3), left, right);
}

#define ATOM(shape, left, right, scale, run)                                                       \
    extern "C" __global__ void left##_##right##_##scale(const uint8_t *a, const uint8_t *a_scales, \
                                                        const uint8_t *b, const uint8_t *b_scales, \
                                                        float *c) {                                \
        multiply<SM120::BLOCKSCALED::SM120_##shape##_TN_VS<float_##left##_t, float_##right##_t,    \
                                                           float, float_u##scale##_t, run>>(       \
            a, a_scales, b, b_scales, c);                                                          \
    }

ATOM(16x8x32, e4m3, e4m3, e8m0, 32)
ATOM(16x8x32, e4m3, e5m2, e8m0, 32)
ATOM(16x8x32, e5m2, e4m3, e8m0, 32)
ATOM(16x8x32, e5m2, e5m2, e8m0, 32)
ATOM(16x8x64, e2m1, e2m1, e8m0, 32)
ATOM(16x8x64, e2m1, e2m1, e4m3, 16)
