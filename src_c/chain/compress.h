/* Moving the chosen lanes of a vector to its front, in order. What follows them is of no use. */
#ifndef TRF_COMPRESS_H
#define TRF_COMPRESS_H

#include "core/vec.h"

#if TRF_LANES == 16
TRF_INLINE trf_vec compress(trf_vec lanes, unsigned chosen) {
    return _mm512_mask_compress_ps(lanes, (__mmask16)chosen, lanes);
}
#elif TRF_LANES == 8
/* For each choice, the numbers of its lanes, at four bits each. */
#define PLACED(m, i) (((m) >> (i) & 1u) * (i) << 4 * __builtin_popcount((m) & ((1 << (i)) - 1)))
#define ORDER(m)                                                                                        \
    PLACED(m, 1) | PLACED(m, 2) | PLACED(m, 3) | PLACED(m, 4) | PLACED(m, 5) | PLACED(m, 6) |           \
        PLACED(m, 7)
#define ORDERS_4(m) ORDER(m), ORDER(m + 1), ORDER(m + 2), ORDER(m + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4(m + 4), ORDERS_4(m + 8), ORDERS_4(m + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16(m + 16), ORDERS_16(m + 32), ORDERS_16(m + 48)
static const uint32_t ORDERS[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};

TRF_INLINE trf_vec compress(trf_vec lanes, unsigned chosen) {
    return _mm256_permutevar8x32_ps(lanes, (__m256i)((int32_t)ORDERS[chosen] >> 4 * trf_lane_numbers()));
}
#else
TRF_INLINE trf_vec compress(trf_vec lanes, unsigned chosen) {
    trf_ivec packed = {0};
    for (int i = 0, count = 0; i < TRF_LANES; count += chosen >> i++ & 1)
        packed[count] = ((trf_ivec)lanes)[i];
    return (trf_vec)packed;
}
#endif

#endif
