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

/* Σ s(w | h) from position `first` through the sentence's end. */
static inline double score_from(const walker *w, int first) {
    double sum = 0;
    for (int t = first; t <= w->length + 1; t++)
        sum += trf_score(w->site.field, w->sentence + t, 0, t);
    return sum;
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
