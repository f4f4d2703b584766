/* Transposing a square of vectors, between a lane for each label and a lane for each token. */
#ifndef TRF_TRANSPOSE_H
#define TRF_TRANSPOSE_H

#include "core/vec.h"

#if TRF_LANES == 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif TRF_LANES == 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif
#ifdef __clang__
#define INTERLEAVE(a, b, places) __builtin_shufflevector(a, b, places)
#else
#define INTERLEAVE(a, b, places) __builtin_shuffle(a, b, (trf_ivec){places})
#endif

/* Interleaving the two halves of a square, log2(side) times, transposes it. */
TRF_INLINE void transpose(trf_vec square[TRF_LANES]) {
    enum { HALF = TRF_LANES / 2 };
#pragma GCC unroll 4
    for (int round = 1; round < TRF_LANES; round *= 2) {
        trf_vec mixed[TRF_LANES];
#pragma GCC unroll 8
        for (int i = 0; i < HALF; i++) {
            mixed[2 * i] = INTERLEAVE(square[i], square[i + HALF], LOW_HALVES);
            mixed[2 * i + 1] = INTERLEAVE(square[i], square[i + HALF], HIGH_HALVES);
        }
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++) square[i] = mixed[i];
    }
}

#endif
