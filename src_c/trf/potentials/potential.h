/* Potentials on a word and its history, beside the sparse features.
 *
 * A kind of potential is one file in this folder, which fills a trf_potential_kind, and its name in
 * TRF_KINDS. Samplers, normalisers and trainers reach it only through that table.
 *
 * Its term for the word w of class c is shared(c) + own(w). Symbols are numbered with the words
 * first and then the classes, and own(c) is its part of q's score for the class c.
 */
#ifndef TRF_POTENTIAL_H
#define TRF_POTENTIAL_H

#include "core/rng.h"
#include "core/simd.h"
#include "core/team.h"
#include "trf/features/layout.h"

#define TRF_KINDS(KIND) KIND(low_rank)

enum { TRF_MAX_POTENTIALS = 4, TRF_MAX_ARRAYS = 12, TRF_MAX_SIZES = 4, TRF_HISTORY_FLOATS = 1040 };

typedef struct {
    int32_t kind; /* Its place in TRF_KINDS. */
    int32_t reach;
    int32_t sizes[TRF_MAX_SIZES]; /* These and the arrays mean what the kind says. */
    float *arrays[TRF_MAX_ARRAYS];
} trf_potential;

typedef struct {
    int32_t count, reach; /* The greatest reach, or 0. */
    trf_potential each[TRF_MAX_POTENTIALS];
} trf_potentials;

/* A potential at one position, with room for what it makes of the history there. */
typedef struct {
    const trf_potential *potential;
    const trf_layout *layout;
    const int32_t *at;
    int depth;
    float room[TRF_HISTORY_FLOATS];
} trf_history;

/* How fitting the softmax moves one potential. */
typedef struct {
    float rate, dropout;
    float *squares; /* AdaGrad's sums, as many as the kind says. */
} trf_descent;

/* The gradient of one position's loss with respect to the scores of all the classes, and of `count`
 * words from number `first` on. */
typedef struct {
    float *classes, *words;
    int32_t first, count;
} trf_residuals;

/* Positions that take one step together, and one of the threads that take it. */
typedef struct {
    const trf_history *histories;
    const trf_residuals *residuals;
    int size;
    trf_team *team;
    int member, members;
} trf_batch;

typedef struct {
    /* Scoring. `read` comes first, and does not look at the symbol at `at`. `read_own` does as
     * much of that as `add_own` needs. */
    void (*read)(trf_history *history);
    void (*read_own)(trf_history *history);
    void (*add_own)(const trf_history *history, int32_t first, int count, float *scores);
    float (*shared)(const trf_history *history, int32_t class);

    /* Fitting. `read_to_fit` takes the place of `read`, and `pass_back` follows it; they
     * change only the history. Then all threads call `fit`. Each number that it changes must have
     * one thread that adds to it, in the order of the batch. */
    void (*read_to_fit)(trf_history *history, const trf_descent *descent, trf_rng *rng);
    void (*pass_back)(trf_history *history, const trf_residuals *residuals);
    void (*fit)(const trf_batch *batch, const trf_descent *descent);

    /* Self-normalisation. The part of `shared` that cancels ln z(h), and the part for ln z(h, c). */
    void (*add_biases)(const trf_history *history, int32_t class, float residuals[2]);
    void (*fit_biases)(const trf_history *history, int32_t class, const float residuals[2],
                               float rate);

    /* A finished model's scoring: all that it gives at each of a run of positions. `words` and
     * `classes` can be read the layout's reach back. */
    void (*add_scores)(const trf_potential *potential, const trf_layout *layout, const int32_t *words,
                       const int32_t *classes, const int32_t *depths, int count, float *scores);
} trf_potential_kind;

/* The number of the kind with this name, or -1. */
int32_t trf_potential_number(const char *name);

/* The first `size` floats that a potential keeps of each window's history. */
TRF_SIMD_DECLARE(void, trf_potential_read, const trf_potential *potential, const trf_layout *layout,
                 const int32_t *windows, size_t count, int size, float *rooms);

#ifdef TRF_WIDTH
#define TRF_DECLARE_KIND(name) extern const trf_potential_kind TRF_SIMD(trf_##name);
TRF_KINDS(TRF_DECLARE_KIND)

static inline const trf_potential_kind *trf_kind_at(int32_t number) {
#define TRF_KIND_ADDRESS(name) &TRF_SIMD(trf_##name),
    static const trf_potential_kind *const kinds[] = {TRF_KINDS(TRF_KIND_ADDRESS)};
    return kinds[number];
}

static inline const trf_potential_kind *trf_kind_of(const trf_history *history) {
    return trf_kind_at(history->potential->kind);
}

static inline const trf_potential_kind *trf_history_move(trf_history *history,
                                                         const trf_potential *potential,
                                                         const trf_layout *layout,
                                                         const int32_t *at, int depth) {
    history->potential = potential;
    history->layout = layout;
    history->at = at;
    history->depth = depth;
    return trf_kind_of(history);
}

/* All that the potentials give to the symbol at `at`. */
static inline float trf_potentials_score(const trf_potentials *potentials, const trf_layout *layout,
                                         const int32_t *at, int depth) {
    float sum = 0;
    for (int k = 0; k < potentials->count; k++) {
        trf_history history;
        const trf_potential_kind *kind =
            trf_history_move(&history, potentials->each + k, layout, at, depth);
        kind->read(&history);
        sum += kind->shared(&history, layout->class_of[*at]);
        kind->add_own(&history, *at, 1, &sum);
    }
    return sum;
}
#endif

#endif
