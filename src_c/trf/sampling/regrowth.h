/* Regrowth cuts the sentence and draws the rest from q, whatever length that gives. */
#ifndef TRF_REGROWTH_H
#define TRF_REGROWTH_H

#include "trf/sampling/mixture.h"

/* s(w | h) - ln q(w | h) for the symbol at `position`, which is first drawn from q if `fresh`. */
static inline float surplus(walker *w, int32_t *sentence, int position, int fresh) {
    const trf_field *field = w->site.field;
    trf_step *step = &w->site.step;
    trf_step_to(step, field, sentence + position, position);
    trf_score_classes(step, field);
    trf_softmax(&step->classes, 1);
    int32_t class =
        fresh ? trf_draw(&step->classes, w->rng) : field->layout.class_of[sentence[position]];
    trf_score_words(step, field, class);
    trf_softmax(&step->words, 1);
    if (fresh) sentence[position] = draw_word(w, class);
    return trf_shared_score(step, field, class) - step->classes.scores[class] +
           step->classes.log_sum + step->words.log_sum;
}

/* A sentence of l words keeps from 0 to l of them, each with chance 1 / (l + 1). */
static inline int regrow(walker *w, const trf_chains *chains) {
    const int kept = (int)trf_rng_below(w->rng, w->length + 1);
    double log_ratio = log(w->length + 1) - chains->log_prior[w->length];
    int length = kept;
    memcpy(w->trial, w->sentence, (kept + 1) * sizeof *w->trial);
    for (; length <= chains->longest; length++) {
        log_ratio += surplus(w, w->trial, length + 1, 1);
        if (w->trial[length + 1] == trf_end(&w->site.field->layout)) break;
    }
    if (length < 1 || length > chains->longest) return 0;
    log_ratio += chains->log_prior[length] - log(length + 1);
    for (int t = kept + 1; t <= w->length + 1; t++) log_ratio -= surplus(w, w->sentence, t, 0);
    if (!accept(w, log_ratio)) return 0;
    memcpy(w->sentence, w->trial, (length + 2) * sizeof *w->trial);
    w->length = length;
    return 1;
}

#endif
