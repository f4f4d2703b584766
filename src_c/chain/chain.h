/* Inference on a linear chain, given its scores:
 *
 *     p(y) = exp( Σ_t score[t][y_t] + Σ_{t>0} transition[y_{t-1}][y_t] ) / Z
 *
 * Every row over labels has `stride` floats, the labels padded to some multiple of TRF_PAD. Padding is
 * -inf in scores and 0 in transitions. A state or transition that is ruled out scores -inf.
 */
#ifndef TRF_CHAIN_H
#define TRF_CHAIN_H

#include <math.h>

#include "core/memory.h"
#include "core/vec.h"

/* How many sequences of similar length to pass at once: the scaled kernel gives each a lane. */
#define TRF_GROUP TRF_PAD

typedef struct {
    size_t length;
    float *scores;      /* [length, stride] */
    float *transitions; /* [length, labels, stride] into each position; NULL to use the chain's. */
    float weight;       /* What its marginals are multiplied by. */
    double log_z;
} trf_sequence;

/* exp(transition[i][j]) = base[j] + the factor of a link, if there is one. Links are listed for
 * each label in runs of TRF_LINK_RUN, filled up with zero factors. */
#define TRF_LINK_RUN 2
/* An address may multiply an index by up to 8 for nothing, so a link holds its label times this. */
#define TRF_LINK_SCALE 8
typedef struct {
    uint32_t place;
    float factor;
} trf_link;

/* The labels go in order of their numbers of links, so that the processor foresees each loop's end. */
typedef struct {
    struct trf_link_row {
        uint32_t label, end;
    } *rows;        /* [labels] */
    uint32_t *next; /* [labels] While they are listed, where each label's next link goes. */
    trf_link *links;
    size_t capacity;
} trf_links;

/* One thread's transitions and working memory. */
typedef struct {
    trf_simd level;
    size_t labels, stride;
    const float *transitions; /* [labels, stride] */
    const float *columns;     /* NULL, or their transpose, with which paths are traced faster. */
    double *pairs;            /* [labels, stride] Expected transitions, added up by `collect`. */

    int scaled;  /* Whether the transitions suit the scaled kernel. If so: */
    float *base; /* [labels] */
    float floor; /* 0; or if some are ruled out, the least mass with which a state may be reached. */
    trf_links incoming, outgoing;
    uint32_t *tally;  /* [labels + TRF_LINK_RUN + 1] For sorting the labels. */
    float *link_sums; /* A vector for each outgoing link: expectations that are not yet in `pairs`, */
    size_t pending;   /* over this many positions. */
    size_t sum_capacity;

    float *lowest, *highest; /* [stride] Each label's extreme transitions, for Viterbi. */
    int is_bounded;          /* Whoever changes the transitions clears this. */

    float *work;
    size_t work_capacity;
} trf_chain;

/* Close a chain even if opening it failed. */
trf_status trf_chain_open(trf_chain *chain, trf_simd level, size_t labels, size_t stride);
void trf_chain_close(trf_chain *chain);

/* Let `*cells` hold `count` floats, from the start of a cache line. Its contents are lost. */
trf_status trf_cells_reserve(float **cells, size_t *capacity, size_t count);

/* Use these transitions until the next call. `cells` [count] lists, rising, the places from·stride + to
 * of all that are not 0, and of any others at which `pairs` is to be right. */
trf_status trf_chain_prepare(trf_chain *chain, const float *transitions, const int32_t *cells,
                             size_t count);

/* Forward-backward on at most TRF_GROUP sequences, none empty. Sets `log_z`, which is not finite
 * if no path is allowed, and replaces scores and a sequence's own transitions by their marginals.
 * Unless `filtered` is NULL, it has a [length, stride] array for each sequence, which gets
 * ln p(y_t | the scores up to t), less a constant for each position. */
trf_status trf_chain_posteriors(trf_chain *chain, trf_sequence *group, size_t count,
                                float *const *filtered);

/* Bring `pairs` up to date. */
void trf_chain_collect(trf_chain *chain);

/* Write the best path, or -1 at every position if none is allowed. Replaces each score by that of
 * the best path up to there, less a constant for each position. Needs no `prepare`. */
trf_status trf_chain_viterbi(trf_chain *chain, trf_sequence *sequence, int32_t *path);

/* Like Viterbi, for the `wanted` best paths in order: [found, length]. */
trf_status trf_chain_nbest(trf_chain *chain, trf_sequence *sequence, size_t wanted, int32_t *paths,
                           size_t *found);

/* Normalise each step alone, as a MEMM does. The normaliser of the step after position t depends
 * on y_t only, so it is taken from score[t][y_t], and every other function here still applies. */
void trf_chain_normalize_steps(const trf_chain *chain, trf_sequence *sequence);

/* The transitions into position t. */
static inline const float *trf_chain_into(const trf_chain *chain, const trf_sequence *sequence,
                                          size_t t) {
    return sequence->transitions ? sequence->transitions + t * chain->labels * chain->stride
                                 : chain->transitions;
}

/* Fill `base`, `incoming` and `outgoing`, given the cells of trf_chain_prepare. */
trf_status trf_chain_link(trf_chain *chain, const int32_t *cells, size_t count);

/* The kernels behind the functions above. They find `work` large enough. The first gives the number
 * of sequences that it did before one fell below the floor, and leaves the others as they were. */
TRF_SIMD_DECLARE(size_t, trf_scaled_posteriors, trf_chain *, trf_sequence *group, size_t count,
                 float *const *filtered);
TRF_SIMD_DECLARE(void, trf_scaled_collect, trf_chain *);
TRF_SIMD_DECLARE(void, trf_log_forward, const trf_chain *, trf_sequence *);
TRF_SIMD_DECLARE(void, trf_log_backward, trf_chain *, trf_sequence *);
TRF_SIMD_DECLARE(void, trf_log_normalize_steps, const trf_chain *, trf_sequence *);
/* Replace a row by `weight` times its softmax, and return its log-sum-exp. */
TRF_SIMD_DECLARE(double, trf_log_softmax, float *row, size_t stride, float weight);
/* Nearly the gradient of -ln p(gold), in place of the scores and added to `pairs`; none if `log_z`
 * comes out not finite. It needs TRF_BEAM_CELLS of `work` for each position, and no `prepare`. */
#define TRF_BEAM_CELLS 100
TRF_SIMD_DECLARE(void, trf_beam_residuals, trf_chain *, trf_sequence *, const int32_t *gold);
/* Leaves in `work` [length, stride] the best score with which each state is reached. */
TRF_SIMD_DECLARE(void, trf_viterbi_forward, trf_chain *, trf_sequence *);
/* Then fills the path before `position` with each label's best source. Ties go to the first. */
TRF_SIMD_DECLARE(void, trf_viterbi_trace, const trf_chain *, const trf_sequence *, int32_t *path,
                 size_t position);

#endif
