/* The repeat turns a few words into a loop of many copies of them, or a loop into one copy.
 *
 * Skips reward a word for recurring, and in a long loop they all do so at once. So "i i i ... i" can
 * outweigh its whole length while "i i i" is unlikely, and no move that adds a few words at a time
 * gets there. Its features are then never pushed down. A repeat gets there in one step.
 *
 * It picks a period and a position, and counts the copies in a row, m, of the words there. If m is 1
 * it proposes any larger number that fits, and otherwise 1. A loop is picked through any of its m
 * copies, and the ratio of this Metropolis-Hastings step allows for that.
 */
#ifndef TRF_REPEAT_H
#define TRF_REPEAT_H

#include "trf/sampling/walker.h"

enum { MAX_PERIOD = 4 };

/* Gives whether the sentence changed. */
static inline int repeat(walker *w, const trf_chains *chains) {
    const trf_field *field = w->site.field;
    const int32_t *sentence = w->sentence;
    const int period = 1 + (int)trf_rng_below(w->rng, 1 + trf_rng_below(w->rng, MAX_PERIOD));
    int first = 1 + (int)trf_rng_below(w->rng, w->length), after = first + period;
    if (after > w->length + 1) return 0;
    while (first > period && is_same(sentence + first - period, sentence + first, period)) first -= period;
    while (after + period <= w->length + 1 && is_same(sentence + after, sentence + first, period))
        after += period;

    const int copies = (after - first) / period, others = w->length - copies * period;
    const int choices = (chains->longest - others) / period - 1; /* Of a number of copies over 1. */
    if (!choices) return 0;
    const int proposed = copies > 1 ? 1 : 2 + (int)trf_rng_below(w->rng, choices);
    const int size = proposed * period, length = others + size;
    memcpy(w->trial, sentence, first * sizeof *sentence);
    for (int t = 0; t < size; t++) w->trial[first + t] = sentence[first + t % period];
    memcpy(w->trial + first + size, sentence + after, (w->length + 2 - after) * sizeof *sentence);

    const double forward = (double)copies / w->length / (copies > 1 ? 1 : choices);
    const double backward = (double)proposed / length / (copies > 1 ? choices : 1);
    const double gain = score_change(field, w->trial, length, first + period, first + size) -
                        score_change(field, sentence, w->length, first + period, after);
    const double log_priors = chains->log_prior[length] - chains->log_prior[w->length];
    return try_trial(w, length, gain + log_priors + log(backward / forward));
}

#endif
