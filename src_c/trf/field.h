/* A TRF: sparse features with their weights, and any other potentials on a word and its history.
 *
 * The features are a tree of three levels. A context owns a row of groups, one for each class seen
 * after it; a group owns a row of the words of that class seen after it. Each node is a feature
 * with one weight. A context followed by many classes has a group for every class, so that its row
 * is a plain vector.
 */
#ifndef TRF_FIELD_H
#define TRF_FIELD_H

#include "core/simd.h"
#include "trf/features/index.h"
#include "trf/potentials/potential.h"

typedef struct {
    trf_layout layout;
    trf_index contexts;
    const int32_t *group_starts;   /* [contexts + 1] */
    const uint16_t *group_classes; /* [groups], rising within a row. */
    const int32_t *word_starts;    /* [groups + 1] */
    const int32_t *words;          /* Rising within a row. */
    /* Arrays over all the features hold the contexts, then the groups, then the words. */
    size_t first_group, first_word;
    float *weights;  /* λ */
    float *proposal; /* [groups], the weights with which q picks a class; or NULL. */
    trf_potentials potentials;
} trf_field;

/* Whether the rows of a tree from a file rise, and keep every kernel within the arrays. */
int trf_field_is_sound(const trf_field *field, size_t features);

/* List the features that hold at each of stream[1 .. count], in at most 3 · placements · count
 * places. Those of position t end at ends[t]. */
TRF_SIMD_DECLARE(void, trf_field_list, const trf_field *field, const int32_t *stream, size_t count,
                 int32_t *features, int64_t *ends);

/* s(w | h) for each of stream[1 .. count]. It is slower than the scorer, but needs no table. */
TRF_SIMD_DECLARE(void, trf_field_score, const trf_field *field, const int32_t *stream, size_t count,
                 float *scores);

/* s(w | h) for every w after each window's history, into scores[count][words]. */
TRF_SIMD_DECLARE(trf_status, trf_field_score_next, const trf_field *field, const int32_t *windows,
                 size_t count, float *scores);

#endif
