/* A vector of doubles as wide as trf_vec, for sums and exponentials that floats would blur. */
#ifndef TRF_DVEC_H
#define TRF_DVEC_H

#include "core/vec.h"

#define TRF_DLANES (TRF_LANES / 2)

typedef double trf_dvec __attribute__((vector_size(8 * TRF_DLANES)));

TRF_INLINE trf_dvec trf_dload(const double *from) {
    trf_dvec v;
    memcpy(&v, from, sizeof v);
    return v;
}

TRF_INLINE void trf_dstore(double *to, trf_dvec v) { memcpy(to, &v, sizeof v); }

/* Load floats as doubles. Compilers split the portable form into halves. */
TRF_INLINE trf_dvec trf_dwiden(const float *from) {
#if TRF_DLANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif TRF_DLANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return (trf_dvec){from[0], from[1]};
#endif
}

TRF_INLINE double trf_dsum_lanes(trf_dvec v) {
#if TRF_DLANES == 8
    return _mm512_reduce_add_pd(v);
#elif TRF_DLANES == 4
    return (v[0] + v[2]) + (v[1] + v[3]);
#else
    return v[0] + v[1];
#endif
}

/* e^x to about 2e-16, by trf_exp's method. It has no branch, so a loop over it becomes vector code.
 * It is 0 below -700, and stops growing at 700. */
TRF_INLINE double trf_dexp(double x) {
    const double rounder = 6755399441055744.0; /* Adding 1.5 * 2^52 leaves n in the low bits. */
    double clamped = x < -700 ? -700 : x > 700 ? 700 : x;
    double shifted = clamped * 1.4426950408889634 + rounder, n = shifted - rounder;
    double r = clamped - n * 0.693145751953125 - n * 1.4286068203094173e-6;
    double r2 = r * r, r4 = r2 * r2;
    double low = 1.0 / 2 + r * (1.0 / 6) + r2 * (1.0 / 24 + r * (1.0 / 120));
    double middle = 1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    double high = 1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600);
    double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high))), power;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 1023) << 52;
    memcpy(&power, &bits, sizeof power);
    return x < -700 ? 0 : series * power;
}

#endif
