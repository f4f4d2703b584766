/* r, the n-gram model of the training text from which a splice draws its pieces.
 *
 * The text's positions are sorted by the words that start there, so those that start with a given
 * context are a range, and a word that follows the context is a random member of that range. Each
 * order backs off to the next lower one:
 *
 *     r(w | h) = (count(h w) + α r(w | h')) / (count(h) + α),    α = A count(h)^¾,
 *
 * where the power stands for the number of distinct words after h. A piece comes, with equal chance,
 * from a large A, which makes new text, or from a small one, which mostly copies the training text.
 */
#ifndef TRF_PIECES_H
#define TRF_PIECES_H

#include <math.h>

#include "core/rng.h"

enum { TRF_PIECE_ORDER = 5, TRF_SMOOTHINGS = 2 };

typedef struct {
    int32_t positions, words;
    const int32_t *columns;     /* [order][positions]: the symbols from each sorted position on. */
    const int32_t *word_starts; /* [words + 1], where each word's range begins. */
    float smoothings[TRF_SMOOTHINGS]; /* A */
} trf_pieces;

/* A piece as far as it has grown. Range k is that of its last k symbols. */
typedef struct {
    int ranges;
    int32_t first[TRF_PIECE_ORDER], count[TRF_PIECE_ORDER];
    double chances[TRF_SMOOTHINGS]; /* Of the piece and each smoothing; their sum is r(piece). */
} trf_piece;

static inline float trf_back_off(const trf_pieces *r, int smoothing, int32_t count) {
    return r->smoothings[smoothing] * sqrtf((float)count * sqrtf((float)count));
}

/* How many of a rising row are below x. */
static inline int32_t trf_rank(const int32_t *row, int32_t size, int32_t x) {
    int32_t first = 0;
    for (; size > 1; size -= size / 2) first += row[first + size / 2 - 1] < x ? size / 2 : 0;
    return first + (size && row[first] < x);
}

static inline void trf_piece_add(const trf_pieces *r, trf_piece *piece, int32_t word) {
    const trf_piece old = *piece;
    double chances[TRF_SMOOTHINGS];
    for (int s = 0; s < TRF_SMOOTHINGS; s++) chances[s] = 1.0 / r->words;
    piece->ranges = 1;
    for (int k = 0; k < old.ranges; k++) {
        int32_t first = r->word_starts[word], count = r->word_starts[word + 1] - first;
        if (k) {
            const int32_t *row = r->columns + (size_t)k * r->positions + old.first[k];
            const int32_t below = trf_rank(row, old.count[k], word);
            first = old.first[k] + below;
            count = trf_rank(row + below, old.count[k] - below, word + 1);
        }
        for (int s = 0; s < TRF_SMOOTHINGS; s++) {
            const double back_off = trf_back_off(r, s, old.count[k]);
            chances[s] = (count + back_off * chances[s]) / (old.count[k] + back_off);
        }
        if (count && piece->ranges == k + 1 && piece->ranges < TRF_PIECE_ORDER) {
            piece->first[k + 1] = first;
            piece->count[piece->ranges++] = count;
        }
    }
    for (int s = 0; s < TRF_SMOOTHINGS; s++) piece->chances[s] *= chances[s];
}

/* The empty piece after sentence[0 .. last]. */
static inline trf_piece trf_piece_after(const trf_pieces *r, const int32_t *sentence, int last) {
    trf_piece piece = {.ranges = 1, .count = {r->positions}};
    for (int t = last + 2 > TRF_PIECE_ORDER ? last + 2 - TRF_PIECE_ORDER : 0; t <= last; t++)
        trf_piece_add(r, &piece, sentence[t]);
    for (int s = 0; s < TRF_SMOOTHINGS; s++) piece.chances[s] = 1.0 / TRF_SMOOTHINGS;
    return piece;
}

static inline double trf_piece_chance(const trf_piece *piece) {
    return piece->chances[0] + piece->chances[1];
}

/* The next symbol, which may be the end symbol. */
static inline int32_t trf_piece_draw(const trf_pieces *r, const trf_piece *piece, trf_rng *rng) {
    const int smoothing = trf_rng_uniform(rng) * trf_piece_chance(piece) >= piece->chances[0];
    for (int k = piece->ranges; k--;) {
        const double back_off = trf_back_off(r, smoothing, piece->count[k]);
        const double place = trf_rng_uniform(rng) * (piece->count[k] + back_off);
        if (place < piece->count[k])
            return r->columns[(size_t)k * r->positions + piece->first[k] + (int32_t)place];
    }
    return (int32_t)trf_rng_below(rng, r->words);
}

#endif
