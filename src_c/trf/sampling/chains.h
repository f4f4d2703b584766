/* Markov chains over sentences of every length, and what joint SA and AIS do with them. */
#ifndef TRF_CHAINS_H
#define TRF_CHAINS_H

#include "core/rng.h"
#include "core/simd.h"
#include "trf/field.h"

#define TRF_UNKNOWN 0x80000000u /* In a key, stands for a class; plus c, for a word of class c. */

typedef struct {
    int32_t symbol; /* A class, or a word's place in its class. */
    int32_t feature;
} trf_completion;

/* The features that can have weight, by what surrounds each symbol of their context. */
typedef struct {
    trf_index index;
    const int32_t *starts; /* [keys + 1] */
    const trf_completion *completions;
    const uint8_t *levels; /* [tables][3], whether any context, group or word is listed. */
} trf_conditionals;

/* How often each kind of move is made between one sample and the next. */
enum { TRF_JUMP, TRF_SWEEP, TRF_PLAIN_SWEEP, TRF_REGROWTH, TRF_MOVES };

/* The chain's target is p(l, x) ∝ exp(log_prior[l] + λ·f(x)), for l from 1 to `longest`. */
typedef struct {
    int32_t longest;
    const double *log_prior;
    double frequencies[TRF_MOVES];
    int32_t *sentence; /* [longest + 2]: the end symbol, the words, and end symbols after them. */
    trf_rng rng;
    int64_t tried[TRF_MOVES], accepted[TRF_MOVES]; /* Added to. A sweep counts each word. */
} trf_markov_chain;

/* Move the chain `count` times, writing its words and end symbol after each into `samples`.
 * Regrowth needs no conditional index. */
TRF_SIMD_DECLARE(trf_status, trf_chains_run, const trf_field *field, const trf_conditionals *conditionals,
                 trf_markov_chain *chain, int32_t count, int32_t *samples, size_t *written);

/* Annealed importance sampling, from independent words to the field, at one length. */
typedef struct {
    int32_t length, steps;
    const float *class_base; /* [classes], ln u(c) */
    const float *word_base;  /* [words], ln u(w | c) */
    trf_rng rng;
    double log_weight; /* Out: the log of one estimate of Z_l that has no bias. */
} trf_annealing;

TRF_SIMD_DECLARE(trf_status, trf_chains_anneal, const trf_field *field, const trf_conditionals *conditionals,
                 trf_annealing *annealing);

#endif
