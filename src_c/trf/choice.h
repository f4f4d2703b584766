/* A softmax over some classes or words, and draws from it. */
#ifndef TRF_CHOICE_H
#define TRF_CHOICE_H

#include <math.h>

#include "core/rng.h"
#include "core/vec.h"

/* Scores, and their softmax. Both arrays have room for a vector past the end. */
typedef struct {
    int size;
    float log_sum;
    float *scores, *shares;
} trf_choice;

static inline void trf_choice_clear(trf_choice *choice, int size) {
    choice->size = size;
    for (int i = 0; i < size; i += TRF_LANES) trf_store(choice->scores + i, trf_splat(0));
}

/* Shares of exp(power · (score - the largest)), and their total. Gives the largest. */
static inline float trf_exponentiate(trf_choice *choice, float power, float *total) {
    trf_vec top = trf_splat(-INFINITY), sum = {0};
    trf_store(choice->scores + choice->size, top);
    for (int i = 0; i < choice->size; i += TRF_LANES)
        top = trf_max(top, trf_load(choice->scores + i));
    float largest = trf_max_lanes(top);
    for (int i = 0; i < choice->size; i += TRF_LANES) {
        trf_vec share = trf_exp((trf_load(choice->scores + i) - largest) * power);
        trf_store(choice->shares + i, share);
        sum += share;
    }
    *total = trf_sum_lanes(sum);
    return largest;
}

/* Shares in proportion to exp(power · score), which sum to 1. */
static inline void trf_softmax(trf_choice *choice, float power) {
    float total;
    const float largest = trf_exponentiate(choice, power, &total), scale = 1 / total;
    for (int i = 0; i < choice->size; i += TRF_LANES)
        trf_store(choice->shares + i, trf_load(choice->shares + i) * scale);
    choice->log_sum = power * largest + logf(total);
}

static inline int trf_draw(const trf_choice *choice, trf_rng *rng) {
    float left = (float)trf_rng_uniform(rng);
    int i = 0;
    for (; i + TRF_LANES < choice->size; i += TRF_LANES) {
        float block = trf_sum_lanes(trf_load(choice->shares + i));
        if (left < block) break;
        left -= block;
    }
    while (i < choice->size - 1 && (left -= choice->shares[i]) >= 0) i++;
    while (i > 0 && choice->shares[i] == 0) i--; /* Rounding can run past the last share. */
    return i;
}

#endif
