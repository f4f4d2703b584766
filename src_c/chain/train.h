/* Training a chain: the likelihood and its gradient, and the trainers that go a sequence at a time. */
#ifndef TRF_TRAIN_H
#define TRF_TRAIN_H

#include "chain/memo.h"

/* What is learnt from. Nothing here changes during training. */
typedef struct {
    trf_simd level;
    trf_linear layout;
    trf_tokens tokens;
    size_t sequences;
    const int64_t *starts;   /* [sequences + 1] */
    const float *weights;    /* [sequences] */
    const int32_t *gold;     /* [tokens] A label, or -1 - k for any label of candidate set k. */
    const float *candidates; /* [sets, stride] 0 for a label in the set, otherwise -inf. */
    const float *margins;    /* [labels] By how much a gold label should beat the others. */
    const float *graph;      /* [labels + 2, stride] 0 or -inf: transitions, first and last labels. */
    int local;               /* Whether each step is normalised alone: a MEMM. */
} trf_examples;

/* One thread's memory. */
typedef struct {
    const trf_examples *data;
    trf_chain chain;
    trf_sequence group[TRF_GROUP];
    trf_sequence run;   /* The group's sequences end to end, */
    const trf_plan *plan; /* and their entries: either `made` or the memo's. */
    trf_plan made;
    trf_memo *memo;     /* NULL for none, as TRF_CURVATURE needs to square values. */
    float *transitions; /* [2, labels, stride] Out of each label, and then into each. */
    float *side_pairs;  /* [2, labels, stride] Likewise, their gradient beside fragments. */
    int32_t *mirrors;   /* For each of their weights, its cell in the second half. */
    trf_fragment *fragments;
    size_t fragment_capacity;
    int32_t *linked;    /* The cells of those that have a weight or are ruled out, rising. */
    size_t linked_count;
    float *bias;        /* [stride] Zeros, then the padding. */
    float *cells;       /* The group's scores, and room for a copy. */
    size_t cell_capacity;
    trf_table own; /* A gradient, or the weights that this thread steps with. */
    double own_scale; /* What that counts for, when the threads' are added up. */
    double loss;
    trf_status status;
} trf_learner;

/* Close a learner even if opening it failed. */
trf_status trf_learner_open(trf_learner *learner, const trf_examples *data);
void trf_learner_close(trf_learner *learner);

/* Take the plain transitions from `scale` times the weights. */
void trf_learner_load(trf_learner *learner, const float *weights, float scale);

/* Make them ready for forward-backward. */
trf_status trf_learner_prepare(trf_learner *learner);

/* Score a plan's tokens into `run`. */
trf_status trf_learner_score_plan(trf_learner *learner, const trf_plan *plan, const trf_table *weights,
                                  float scale);

/* Score some sequences into `group`, with the graph's ends and the margins. At most TRF_GROUP, or
 * one where transitions depend on the input. */
trf_status trf_learner_score(trf_learner *learner, const trf_table *weights, float scale,
                             const int64_t *numbers, size_t count);

/* The score of one labelling of a scored sequence. */
double trf_learner_path_score(const trf_learner *learner, const trf_sequence *sequence,
                              const int32_t *path);

/* Turn a sequence's marginals, and the chain's expected transitions, into residuals. */
void trf_learner_subtract_gold(trf_learner *learner, trf_sequence *sequence, const int32_t *gold);

typedef enum {
    TRF_GRADIENT,  /* Expected counts less observed ones. */
    TRF_OBSERVED,  /* The negative of the observed counts. */
    TRF_CURVATURE, /* Σ value²·p(1 - p): about the Hessian's diagonal. */
} trf_statistic;

/* Add the scored group's loss to `loss`, and `scale` times its statistic to `target`. That of the
 * plain transitions is left, unscaled, for trf_learner_spread_transitions. */
trf_status trf_learner_differentiate(trf_learner *learner, const int64_t *numbers, size_t count,
                                     trf_statistic statistic, trf_table *target, float scale);

/* Add `scale` times the plain transitions' statistic since the last call to their weights' places. */
void trf_learner_spread_transitions(trf_learner *learner, float *target, float scale);

/* The whole data's likelihood, on threads. */
typedef struct {
    const trf_examples *data;
    int threads;
    trf_learner *learners;
    trf_table weights;
    trf_memo memo;
    int was_descending; /* Steps group the sequences otherwise, and so have other plans. */
} trf_likelihood;

trf_status trf_likelihood_open(trf_likelihood *likelihood, const trf_examples *data, int threads,
                               size_t memo_bytes);
void trf_likelihood_close(trf_likelihood *likelihood);

/* The loss and a statistic over the sequences in `order`: none empty, and best sorted by length. */
trf_status trf_likelihood_evaluate(trf_likelihood *likelihood, const double *weights,
                                   const int64_t *order, size_t count, trf_statistic statistic,
                                   double *result, double *loss);

typedef struct {
    size_t count;
    const int64_t *bounds; /* [count, 2] Each step's part of `order`: a group for trf_learner_score. */
    double gain, decay; /* A step takes gain·gradient off w, and gain·decay·w for each sequence. */
    /* [tokens] Each one's chance of being looked at, which the steps revise. NULL for exact steps. The
     * others take a CRF with plain transitions, and no missing label. */
    float *chances;
    uint64_t seed;
    int has_beam; /* Whether trf_beam_residuals stands in for forward-backward there. */
    int threads;  /* At most so many share the steps. */
} trf_steps;

/* A step that has chances takes at most so many tokens of a sequence. */
#define TRF_STEP_LENGTH 256

/* Add `step` times an estimate of the gradient to `own`, which times `scale` is the weights. It is that
 * of at most TRF_GROUP sequences, from after their first `skipped` tokens. */
trf_status trf_learner_sample(trf_learner *learner, const trf_steps *steps, const int64_t *numbers,
                              size_t count, size_t skipped, float scale, float step);

/* Stochastic gradient descent on one or two threads. Each takes its own share of the steps, with
 * its gain raised to match, and `weights` becomes the mean of where they end. */
trf_status trf_likelihood_descend(trf_likelihood *likelihood, double *weights, const int64_t *order,
                                  const trf_steps *steps, double *loss);

typedef enum { TRF_SGD, TRF_PERCEPTRON, TRF_PA, TRF_AROW, TRF_MAX_MARGIN } trf_rule;

/* An online trainer's settings and state. Its layout has no dense rows. */
typedef struct {
    trf_rule rule;
    double rate, decay; /* Step n has the gain rate / (1 + rate·decay·n), and shrinks w by gain·decay. */
    double c;           /* PA's aggressiveness, or the inverse of AROW's γ. */
    int variant;        /* PA's: 0, 1 or 2. */
    int error_sensitive;
    int64_t steps;
    float *weights;
    float *variances; /* AROW's, one for each weight. */
    double *totals;   /* NULL, or the sum of the weights after every step. */
} trf_online;

/* One pass over the sequences in `order`. The loss is the sum of each one's before its step. */
trf_status trf_online_epoch(trf_online *online, const trf_examples *data, const int64_t *order,
                            size_t count, double *loss);

#endif
