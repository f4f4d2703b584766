/* Markov chains over sentences of every length, and what joint SA and AIS do with them. */
#ifndef TRF_CHAINS_H
#define TRF_CHAINS_H

#include "core/rng.h"
#include "core/simd.h"
#include "trf/field.h"
#include "trf/sampling/pieces.h"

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

enum { TRF_JUMP, TRF_SWEEP, TRF_PLAIN_SWEEP, TRF_SPLICE, TRF_REPEAT, TRF_MOVES };
enum { TRF_MAX_PIECE = 24 };

/* The target is p(l, x) ∝ exp(log_prior[l] + λ·f(x)), for l from 1 to `longest`. */
typedef struct {
    int32_t count, longest;
    const double *log_prior;       /* [longest + 1], starting with minus infinity. */
    double frequencies[TRF_MOVES]; /* How often each kind of move is made. */
    const trf_pieces *pieces;      /* For splices, */
    int32_t paths, span;           /* with how many paths each grows, and to what length. */
    int32_t *sentences; /* [count][longest + 2]: the end symbol, the words, and end symbols. */
    uint64_t seed, first; /* Chain i draws from stream `first` + i. */
    int64_t *tallies; /* [count][2][moves], acceptances and tries. A sweep counts each word. */
} trf_chains;

/* Move each chain once, by a reversible kernel. Splices and repeats need no conditional index. */
TRF_SIMD_DECLARE(trf_status, trf_chains_run, const trf_field *field,
                 const trf_conditionals *conditionals, const trf_chains *chains, int threads);

/* Annealed importance sampling, from independent words to the field, at one length. */
typedef struct {
    int32_t length, steps;
    int32_t done, until; /* The steps after `done` are taken, up to `until`. */
    int32_t *sentence;   /* [length + 2], between end symbols. */
    const float *class_base; /* [classes], ln u(c) */
    const float *word_base;  /* [words], ln u(w | c) */
    trf_rng rng;
    double log_weight; /* Added to. In the end, the log of an estimate of Z_l that has no bias. */
} trf_annealing;

TRF_SIMD_DECLARE(trf_status, trf_chains_anneal, const trf_field *field, const trf_conditionals *conditionals,
                 trf_annealing *annealing);

#endif
