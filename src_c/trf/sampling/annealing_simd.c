#include "trf/sampling/mixture.h"

/* Steps shorten toward the field, where the sweeps mix worst. */
static float heat_after(int32_t step, int32_t steps) {
    const float left = 1 - (float)step / steps;
    return 1 - left * sqrtf(left);
}

static double log_base(const walker *w) {
    double sum = 0;
    for (const int32_t *at = w->sentence + 1; at <= w->sentence + w->length; at++)
        sum += w->class_base[w->site.field->layout.class_of[*at]] + w->word_base[*at];
    return sum;
}

trf_status TRF_SIMD(trf_chains_anneal)(const trf_field *field, const trf_conditionals *conditionals,
                                        trf_annealing *annealing) {
    walker w;
    TRF_TRY(walker_open(&w, field, conditionals, annealing->length));
    w.rng = &annealing->rng;
    w.sentence = annealing->sentence;
    w.length = annealing->length;
    w.class_base = annealing->class_base;
    w.word_base = annealing->word_base;
    /* At a heat of 0 every class is accepted, so the first sweep is an exact draw. */
    w.heat = heat_after(annealing->done, annealing->steps);
    for (int32_t step = annealing->done + 1; step <= annealing->until; step++) {
        for (int t = 1; t <= w.length; t++) redraw(&w, t);
        const float heat = heat_after(step, annealing->steps);
        annealing->log_weight += (heat - w.heat) * (score_from(&w, 1) - log_base(&w));
        w.heat = heat;
    }
    walker_close(&w);
    return TRF_OK;
}
