/* The splice replaces a piece of the sentence with one drawn from r, of any length up to `span`.
 *
 * One word at a time, a chain never builds a phrase that the field has memorised, since every part
 * of it is unlikely until the whole is there. Its features are then pulled up by the text and never
 * pushed down. A splice proposes the phrase whole.
 *
 * It chooses how many words to keep at each end, with a chance that is the same for every piece
 * between them. It then grows several paths from r, the first of which starts with the present
 * piece, and picks a start of a path in proportion to p(sentence) / r(piece). That is a Gibbs step
 * on the sentence and the paths together.
 */
#ifndef TRF_SPLICE_H
#define TRF_SPLICE_H

#include "trf/sampling/walker.h"

/* The scores that read across the join between trial[last] and the `tail` words after it. */
static inline double score_join(const walker *w, int last, int tail) {
    const trf_field *field = w->site.field;
    const int count = tail < field->layout.reach ? tail + 1 : field->layout.reach;
    double sum = 0;
    memcpy(w->trial + last + 1, w->sentence + w->length + 1 - tail, count * sizeof *w->trial);
    for (int d = 1; d <= count; d++) sum += trf_score(field, w->trial + last + d, d, last + d);
    return sum;
}

typedef struct {
    double log_total; /* Of the weights of the pieces so far. */
    int size;
    int32_t words[TRF_MAX_PIECE];
} pick;

/* Taking each piece with its share of the total so far leaves each with its share of the whole. */
static inline void offer(walker *w, pick *best, double log_weight, const int32_t *words, int size) {
    const double larger = fmax(best->log_total, log_weight);
    best->log_total = larger + log1p(exp(-fabs(best->log_total - log_weight)));
    if (!accept(w, log_weight - best->log_total)) return;
    memcpy(best->words, words, size * sizeof *words);
    best->size = size;
}

/* Gives whether the sentence changed. */
static inline int splice(walker *w, const trf_chains *chains) {
    const trf_field *field = w->site.field;
    const int size = (int)trf_rng_below(w->rng, chains->span + 1);
    if (size > w->length) return 0;
    const int head = (int)trf_rng_below(w->rng, w->length - size + 1), tail = w->length - size - head;
    const double *log_prior = chains->log_prior + head + tail; /* By the piece's size. */
    const trf_piece empty = trf_piece_after(chains->pieces, w->sentence, head);
    int32_t *words = w->trial + head + 1;
    memcpy(w->trial, w->sentence, (head + 1) * sizeof *w->trial);
    /* Every path starts with the empty piece. */
    pick best = {.log_total = log(chains->paths) + log_prior[0] + score_join(w, head, tail)};
    for (int path = 0; path < chains->paths; path++) {
        trf_piece piece = empty;
        double inside = 0;
        for (int n = 1; n <= chains->span && head + n + tail <= chains->longest; n++) {
            words[n - 1] = !path && n <= size ? w->sentence[head + n]
                                              : trf_piece_draw(chains->pieces, &piece, w->rng);
            if (words[n - 1] == trf_end(&field->layout)) break;
            trf_piece_add(chains->pieces, &piece, words[n - 1]);
            inside += trf_score(field, words + n - 1, 0, head + n);
            const double log_p = log_prior[n] + inside + score_join(w, head + n, tail);
            offer(w, &best, log_p - log(trf_piece_chance(&piece)), words, n);
        }
    }
    words = w->sentence + head + 1;
    if (best.size == size && is_same(words, best.words, size)) return 0;
    memmove(words + best.size, words + size, (tail + 1) * sizeof *words);
    memcpy(words, best.words, best.size * sizeof *words);
    w->length += best.size - size;
    return 1;
}

#endif
