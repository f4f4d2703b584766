/* What one thread needs to move a sentence. Every move keeps the chain's target in place. */
#ifndef TRF_WALKER_H
#define TRF_WALKER_H

#include "trf/sampling/gibbs.h"

typedef struct {
    trf_site site;
    trf_rng *rng;
    int32_t *sentence, *trial;
    int length;
    /* AIS's targets are base^(1 - heat) · field^heat. The base is NULL elsewhere. */
    float heat;
    const float *class_base, *word_base;
} walker;

static inline int accept(walker *w, double log_ratio) {
    return log_ratio >= 0 || trf_rng_uniform(w->rng) < exp(log_ratio);
}

static inline int is_same(const int32_t *words, const int32_t *others, int count) {
    return !memcmp(words, others, count * sizeof *words);
}

/* Make the trial the sentence, if it is accepted. */
static inline int try_trial(walker *w, int length, double log_ratio) {
    if (!accept(w, log_ratio)) return 0;
    memcpy(w->sentence, w->trial, (length + 2) * sizeof *w->trial);
    w->length = length;
    return 1;
}

/* The terms that change if the words from `first` up to `after` are replaced, in a sentence of
 * `length` words: theirs, and the later ones that reach back into them or across them. */
static inline double score_change(const trf_field *field, const int32_t *sentence, int length,
                                  int first, int after) {
    double sum = 0;
    for (int t = first; t <= length + 1 && t < after + field->layout.reach; t++)
        sum += trf_score(field, sentence + t, t < after ? 0 : t - after + 1, t);
    return sum;
}

/* Σ s(w | h) from position `first` through the sentence's end. */
static inline double score_from(const walker *w, int first) {
    return score_change(w->site.field, w->sentence, w->length, first, w->length + 2);
}

static inline trf_status walker_open(walker *w, const trf_field *field, const trf_conditionals *conditionals,
                              int longest) {
    *w = (walker){.site = {.field = field, .conditionals = conditionals}, .heat = 1};
    TRF_TRY(trf_step_open(&w->site.step, &field->layout));
    w->trial = trf_memory_zeros(longest + 2 + TRF_MAX_PIECE + TRF_MAX_REACH, sizeof *w->trial);
    if (w->trial) return TRF_OK;
    trf_step_close(&w->site.step);
    return TRF_NO_MEMORY;
}

static inline void walker_close(walker *w) {
    trf_step_close(&w->site.step);
    free(w->trial);
}

#endif
