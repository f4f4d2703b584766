/* From attributes to a chain's scores, and from residuals back to a gradient.
 *
 * Weights are compressed sparse rows: one for each attribute, and a last for plain transitions.
 * Attributes are numbered by kind:
 *
 *     0 .. dense              weights for many labels, also kept as whole vectors
 *     dense .. first_edge     weights for a few labels
 *     first_edge .. count     weights for pairs of labels, whose targets are from·stride + to
 *
 * Labels may share parts, as "NOUN Case=Nom" and "PRON Case=Nom" do. Each part has a column after the
 * labels', and its score counts for every label that has it. To the chain, those columns are padding.
 */
#ifndef TRF_LINEAR_H
#define TRF_LINEAR_H

#include "chain/chain.h"

#define TRF_MAX_PARTS 512

typedef struct {
    size_t labels, stride, dense, first_edge, count;
    const int32_t *offsets; /* [count + 2] */
    const int32_t *targets; /* [weights] Rising within each row. */
    size_t columns;         /* The labels and their parts. */
    const int32_t *part_offsets; /* [stride + 1] Label j's parts are listed from here, */
    const int32_t *parts;        /* by their numbers from 0. */
} trf_linear;

static inline int trf_linear_has_edges(const trf_linear *layout) {
    return layout->first_edge < layout->count;
}

static inline size_t trf_linear_size(const trf_linear *layout) {
    return (size_t)layout->offsets[layout->count + 1];
}

/* The floats that this many tokens take: their scores, then their own transitions. */
static inline size_t trf_linear_cells(const trf_linear *layout, size_t length) {
    return length * layout->stride * (trf_linear_has_edges(layout) ? layout->labels + 1 : 1);
}

/* Weights, or a gradient. */
typedef struct {
    float *sparse; /* [weights] */
    float *dense;  /* [layout.dense, stride] These stand in for the first rows of `sparse`. */
    int keeps_zeros; /* Whether a 0 in `dense` marks a pair with no weight, and so must stay. */
} trf_table;

typedef struct {
    const int64_t *offsets; /* [tokens + 1] */
    const int32_t *attributes;
    const float *values; /* NULL if all are 1. */
} trf_tokens;

/* How many rows ahead of the one being added to start fetching. */
#define TRF_ROWS_AHEAD 128

/* Start to fetch a range. A function that only does this must be inlined, or GCC drops its calls. */
TRF_INLINE void trf_fetch(const void *first, const void *end) {
    enum { LINE = 64, MAX_AHEAD = 64 * LINE }; /* The processor follows a longer stream by itself. */
    const uintptr_t from = (uintptr_t)first / LINE * LINE;
    for (uintptr_t at = from; at < (uintptr_t)end && at < from + MAX_AHEAD; at += LINE)
        __builtin_prefetch((const void *)at);
}

/* A run of tokens with its entries sorted by kind, so that no loop has to branch on that. */
typedef struct {
    size_t length, dense_count, rare_count, flat_count;
    int has_values;
    uint32_t *dense_ends; /* [length] */
    uint32_t *dense;      /* Attributes times the stride, then TRF_ROWS_AHEAD zeros. */
    uint32_t *rare, *rare_tokens; /* Attributes and as many zeros, and the token of each. */
    /* The rare attributes with few weights, as one list of each weight's place and its score's. */
    int32_t *flat_places, *flat_cells;
    float *dense_values, *rare_values, *flat_values;
    /* An embedding: `width` dense attributes in a row, which several tokens have. Their values stay
     * where they are, and go through a matrix product. */
    struct {
        const int32_t *run;   /* The attributes, or NULL if none has been found. */
        int64_t after;        /* How many entries follow them: other sources add as many to most rows. */
        size_t first, width, count;
        int is_squared; /* Whether spreading takes the values' squares. */
        struct trf_embedded {
            const float *values;
            size_t token;
        } *tokens;
    } embedding;
    struct {
        size_t dense_ends, dense, rare, rare_tokens, flat_places, flat_cells, dense_values, rare_values,
            flat_values, embedded;
    } capacity;
} trf_plan;

/* A run of tokens. In training, it is all or part of a sequence. */
typedef struct {
    int64_t first, end, sequence;
} trf_fragment;

/* Plan `count` runs of tokens, as if they stood end to end. */
TRF_SIMD_DECLARE(trf_status, trf_plan_make, trf_plan *, const trf_linear *, const trf_tokens *,
                 const trf_fragment *runs, size_t count);
/* The bytes that a copy of the plan takes, and that copy in one such block, which is freed whole. */
size_t trf_plan_bytes(const trf_plan *plan);
void trf_plan_copy(const trf_plan *plan, void *block);
/* Square the values. */
void trf_plan_square(trf_plan *plan);
void trf_plan_free(trf_plan *plan);

/* Set the sequence's scores to bias + scale·(the attributes' weights). If it has transitions of its
 * own, set them to `shared` plus the same for the attributes of pairs. A part's bias must be 0. */
TRF_SIMD_DECLARE(void, trf_linear_score, const trf_linear *, const trf_plan *, const trf_table *,
                 float scale, const float *bias, const float *shared, trf_sequence *);

/* The transpose: add scale·value·(the sequence's scores and own transitions) to the gradient. */
TRF_SIMD_DECLARE(void, trf_linear_spread, const trf_linear *, const trf_plan *, trf_table *,
                 float scale, const trf_sequence *);

/* Score one run of tokens, from the first, as trf_linear_score does. */
trf_status trf_linear_apply(trf_simd level, const trf_linear *layout, trf_plan *plan,
                            const trf_tokens *tokens, const trf_table *weights, const float *bias,
                            const float *shared, const trf_sequence *run);

/* Copy the first rows of `sparse` into `dense`, which starts as zeros. */
void trf_linear_fill_dense(const trf_linear *layout, trf_table *table);

#endif
