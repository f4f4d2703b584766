/* Vectors of integers: what core/vec.h lacks for searching many positions at once. */
#ifndef TRF_LANES_H
#define TRF_LANES_H

#include "core/vec.h"

#define TRF_LOG2_E 1.44269504f

typedef uint32_t trf_uvec __attribute__((vector_size(4 * TRF_LANES)));

TRF_INLINE trf_ivec trf_load_ints(const int32_t *from) {
    return (trf_ivec)trf_load((const float *)from);
}
TRF_INLINE void trf_store_ints(int32_t *to, trf_ivec v) { memcpy(to, &v, sizeof v); }

TRF_INLINE trf_ivec trf_load_shorts(const uint16_t *from) {
#if TRF_LANES == 16
    return (trf_ivec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif TRF_LANES == 8
    return (trf_ivec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    return (trf_ivec){from[0], from[1], from[2], from[3]};
#endif
}

/* A bit for each lane that holds x. */
TRF_INLINE unsigned trf_lanes_holding(trf_ivec v, int32_t x) {
#if TRF_LANES == 16
    return _mm512_cmpeq_epi32_mask((__m512i)v, _mm512_set1_epi32(x));
#else
    return trf_bits_of(v == x);
#endif
}

/* The 4-byte items at these places, and 0 where a place is negative. */
TRF_INLINE trf_ivec trf_gather(const void *items, trf_ivec places) {
#if TRF_LANES == 16
    const __mmask16 wanted = _mm512_cmpge_epi32_mask((__m512i)places, _mm512_setzero_si512());
    return (trf_ivec)_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), wanted, (__m512i)places,
                                                 items, 4);
#else
    /* AVX2's own gather is no faster, and on some processors far slower. */
    const trf_ivec wanted = places >= 0;
    int32_t found[TRF_LANES], at[TRF_LANES];
    trf_store_ints(at, places & wanted);
    if (!trf_bits_of(wanted)) return wanted; /* There may be no item at all. */
    for (int i = 0; i < TRF_LANES; i++) memcpy(found + i, (const int32_t *)items + at[i], 4);
    return trf_load_ints(found) & wanted;
#endif
}

/* The lanes whose bits are set, moved to the front. */
TRF_INLINE trf_ivec trf_pack(trf_ivec v, unsigned bits) {
#if TRF_LANES == 16
    return (trf_ivec)_mm512_maskz_compress_epi32((__mmask16)bits, (__m512i)v);
#elif TRF_LANES == 8
    /* The set bits of each nibble, a byte each. PEXT would do, but is slow before Zen 3. */
    static const uint32_t set[16] = {0, 0,     1,     0x100,   2,     0x200,   0x201,   0x20100,
                                     3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100};
    const uint64_t high = set[bits >> 4] + 0x04040404;
    const uint64_t lanes = set[bits & 15] | high << 8 * __builtin_popcount(bits & 15);
    const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)lanes));
    return (trf_ivec)_mm256_permutevar8x32_epi32((__m256i)v, order);
#else
    trf_ivec packed = v;
    for (int i = 0, count = 0; i < TRF_LANES; count += bits >> i++ & 1) packed[count] = v[i];
    return packed;
#endif
}

/* 2^x to about 2e-7, for x within ±100, where it stops. It takes half of trf_exp's instructions. */
TRF_INLINE trf_vec trf_exp2(trf_vec x) {
    const float rounder =
        12582912.0f; /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
#if TRF_LANES == 16
    x = _mm512_range_ps(x, trf_splat(100), 2); /* The lesser size, with x's sign. */
#else
    x = trf_min(trf_max(x, trf_splat(-100)), trf_splat(100));
#endif
    const trf_vec shifted = x + rounder, n = shifted - rounder, r = x - n;
    const trf_vec high = (r * 1.32764720e-3f + 9.67554133e-3f) * r + 5.55071327e-2f;
    const trf_vec power = ((high * r + 2.40221197e-1f) * r + 6.93146967e-1f) * r + 1;
#if TRF_LANES == 16
    return _mm512_scalef_ps(power, n);
#else
    return (trf_vec)((trf_uvec)power + ((trf_uvec)shifted << 23));
#endif
}

/* ln x for x > 0: with x = 2^n m and m near 1, ln m = 2 artanh((m - 1) / (m + 1)). */
TRF_INLINE trf_vec trf_log(trf_vec x) {
    const trf_ivec n = (trf_ivec)((trf_uvec)x - 0x3F3504F3) >> 23; /* The bits of √½. */
    const trf_vec m = (trf_vec)((trf_uvec)x - ((trf_uvec)n << 23)), s = (m - 1) / (m + 1),
                  z = s * s;
    return __builtin_convertvector(n, trf_vec) * 0.69314718f +
           2 * s * (1 + z * (1.0f / 3 + z * (0.2f + z * (1.0f / 7))));
}

#endif
