/* Kernels of the potentials on whole sentences. Sentence i is words[offsets[i] .. offsets[i + 1]). */
#ifndef TRF_SENTENCE_H
#define TRF_SENTENCE_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"

enum { TRF_REPEAT_REACH = 64, TRF_REPEAT_KINDS = 5, TRF_MAX_TOPICS = 128 };

/* Finds repeated words. Most words are not, and a bit for each word so far says so at once. */
typedef struct {
    uint64_t bits[8];
} trf_seen;

/* How far back, within reach, words[t] last stood; or 0. */
static inline int trf_distance_back(const int32_t *words, int64_t t) {
    for (int d = 1; d <= t && d <= TRF_REPEAT_REACH; d++)
        if (words[t - d] == words[t]) return d;
    return 0;
}

/* The same, for each t in turn from 0. */
static inline int trf_seen_add(trf_seen *seen, const int32_t *words, int64_t t) {
    const uint32_t place = (uint32_t)words[t] * 2654435761u >> 23;
    const uint64_t bit = (uint64_t)1 << place % 64, before = seen->bits[place / 64];
    seen->bits[place / 64] = before | bit;
    return before & bit ? trf_distance_back(words, t) : 0;
}

/* Each word falls in the cell bands[word] · kinds + its kind of repeat. With `weights`, one for each
 * cell, add each sentence's sum to out[count]; without, add its counts to out[count][cells]. */
void trf_repetition_run(const int32_t *words, const int64_t *offsets, size_t count,
                        const int32_t *bands, int cells, const float *weights, double *out);

/* How well the vectors of each sentence's distinct words agree: the sum of their products in pairs,
 * over √(1 + the sum of their squares), which is about its spread among unrelated words. */
TRF_SIMD_DECLARE(void, trf_topic_run, const int32_t *words, const int64_t *offsets, size_t count,
                 const float *vectors, int rank, double *agreements);

/* Add to sums[count][units] the row inputs[rows[word]] for each word of each sentence. */
TRF_SIMD_DECLARE(void, trf_network_sum, const int32_t *words, const int64_t *offsets, size_t count,
                 const int32_t *rows, const float *inputs, int units, float *sums);

#endif
