/* The reference model q(w | h): the field's softmax (conditional.h) mixed with Kneser-Ney,
 *
 *     q(w | h) = (1 - m) · softmax(w | h) + m · p(w | h),
 *     p(w | h) = u(h, w) + γ(h) · p(w | h less its first word),      ending at 1 / words.
 *
 * Both parts sum to 1 for any weights, so q does. Kneser-Ney's n-grams are features of the same
 * tree, and one search serves both. The weight m depends on the history through a bin: the number
 * of n-gram contexts that the tree has for it, and how much the longest of them backs off.
 */
#ifndef TRF_REFERENCE_H
#define TRF_REFERENCE_H

#include "core/simd.h"
#include "trf/field.h"

enum { TRF_BACKOFF_BINS = 4, TRF_MIXING_BINS = (TRF_MAX_SLOTS + 2) * TRF_BACKOFF_BINS };

/* Where one placement's nodes lie, and how its context is found. */
typedef struct {
    int64_t first[3], last[3]; /* Of its contexts, its groups and its words, each counted from 0. */
    /* For an n-gram, where γ and u lie in `kneser_ney`, less the context's or the word's number. */
    int64_t is_ngram, backoffs, shares;
    int64_t listed; /* Where its contexts begin in `listed`, or TRF_HASHED, or TRF_IN_BASE. */
} trf_places;

enum { TRF_HASHED = -1, TRF_IN_BASE = -2 };

/* `listed` and `bases` only save work: trfkit/_trf/reference.py makes them from the field. */
typedef struct {
    const trf_field *field; /* It has a proposal. */
    const float *kneser_ney;
    const trf_places *places; /* [placements] */
    const float *mixing;      /* [TRF_MIXING_BINS], m */
    const int32_t *listed;    /* A context's number, or -1, for every value of a few symbols. */
    /* Rows of a score for each class and then each word, both padded to whole vectors. The first is
     * the empty context's. If there are more, row c + 1 adds what follows a word of the class c. */
    const float *bases;
    int32_t base_count, word_count; /* The second is of the tree's words. */
    const float *unigrams; /* [words], Kneser-Ney's p(w) */
} trf_reference;

typedef struct {
    float softmax, kneser_ney, bin;
} trf_parts;

/* The bin of one history, or of a vector of them. */
#define TRF_BIN(orders, backoff)                                                           \
    (TRF_BACKOFF_BINS * (orders) + (((backoff) > 0.15f) & 1) + (((backoff) > 0.45f) & 1) + \
     (((backoff) > 0.75f) & 1))

/* ln q of each of at[0 .. count), behind the first of which `depth` symbols can be read. `parts` is
 * NULL, or gets the two probabilities that were mixed. A score does not depend on the text around its
 * sentence. Only `places` is trusted: a row that leads out of bounds gives TRF_INVALID. */
TRF_SIMD_DECLARE(trf_status, trf_reference_score, const trf_reference *q, const int32_t *at,
                 int depth, size_t count, float *scores, trf_parts *parts);

/* Draw the last symbol of each window, in place. */
TRF_SIMD_DECLARE(trf_status, trf_reference_draw, const trf_reference *q, int32_t *windows,
                 size_t count, uint64_t seed);

/* ln q(w | h) for every w after each window's history, into rows[count][words]. With no
 * `kneser_ney`, it is the softmax alone, which any field has. */
TRF_SIMD_DECLARE(trf_status, trf_reference_next, const trf_reference *q, const int32_t *windows,
                 size_t count, float *rows);

#endif
