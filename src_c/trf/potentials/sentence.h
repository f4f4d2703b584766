/* Kernels of the potentials on whole sentences. Sentence i is words[offsets[i] .. offsets[i + 1]). */
#ifndef TRF_SENTENCE_H
#define TRF_SENTENCE_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"

enum { TRF_REPEAT_REACH = 64, TRF_REPEAT_KINDS = 5, TRF_MAX_TOPICS = 128 };

/* Finds repeated words, by where a word of each hash last stood. It starts zeroed, and serves any
 * number of sentences. */
typedef struct {
    uint16_t places[1024];
    uint32_t now; /* Of another type than the places, so that it can stay in a register. */
} trf_seen;

/* How far back, within reach, words[t] last stood; or 0. Call it for each t in turn from 0. Repeats
 * cannot be predicted, so only two words of one hash take a branch. */
static inline int trf_seen_add(trf_seen *seen, const int32_t *words, int64_t t) {
    uint16_t *place = seen->places + ((uint32_t)words[t] * 2654435761u >> 22);
    const int reach = t < TRF_REPEAT_REACH ? (int)t : TRF_REPEAT_REACH;
    int distance = (uint16_t)(++seen->now - *place);
    *place = (uint16_t)seen->now;
    distance &= -(distance <= reach);
    if (__builtin_expect(words[t - distance] == words[t], 1)) return distance;
    while (++distance <= reach)
        if (words[t - distance] == words[t]) return distance;
    return 0;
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
