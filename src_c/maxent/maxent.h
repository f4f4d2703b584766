/* A conditional maximum-entropy model's scores, loss and expected counts.
 *
 * A row of attribute values has one cell for each label. A classifier normalises over the cells of
 * one row. The general form has one label, and normalises over a group of rows, its outcomes.
 * Every index must lie inside the array that it points into; the binding checks that once.
 */
#ifndef TRF_MAXENT_H
#define TRF_MAXENT_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"
#include "core/status.h"

/* Compressed sparse lines: rows that list attributes, or attributes that list rows. */
typedef struct {
    size_t lines;
    const int64_t *offsets; /* [lines + 1] */
    const int32_t *indices;
    const double *values; /* NULL if all are 1. */
} trf_sparse;

/* Which (attribute, label) pairs have a weight, in the order of the weights. */
typedef struct {
    size_t labels;
    const int64_t *starts;   /* [attributes + 1]; NULL if every pair has one. */
    const int32_t *label_of; /* [weights], rising within an attribute. */
} trf_pairs;

typedef struct {
    size_t groups;
    const int64_t *starts; /* [groups + 1] Each group's rows, at least one. */
    const int32_t *gold;   /* [rows] The cell that was observed, */
    const double *counts;  /* [rows] and how often. */
} trf_targets;

typedef struct {
    trf_sparse matrix;
    trf_pairs pairs;
    trf_targets targets;
    int subtract;    /* Whether cells get expected minus observed counts, or expected alone. */
    double *weights; /* [weights] Read, except by TRF_MAXENT_COLLECT. */
    double *cells;   /* [rows][labels] */
} trf_maxent;

typedef enum {
    TRF_MAXENT_SCORE,   /* cells = rows x weights */
    TRF_MAXENT_EXPECT,  /* cells = each outcome's expected count. Gives the loss. */
    TRF_MAXENT_COLLECT, /* weights = matrix x cells, where the matrix has a line an attribute. */
} trf_maxent_step;

trf_status trf_maxent_run(const trf_maxent *model, trf_maxent_step step, trf_simd level,
                          int threads, double *loss);

/* Stochastic steps for a classifier, away from some weights that are called the anchor. */
typedef struct {
    size_t count;
    const int64_t *order; /* [count] Rows. */
    double gain;
    float *moves;        /* [weights] From the anchor. They are changed in place. */
    const float *drifts; /* [weights] Taken off a move at each entry of its attribute, */
    const float *decays; /* [attributes] with this share of the move itself. */
} trf_maxent_steps;

/* The model's cells are the expected counts at the anchor, and its weights are not read. With no
 * cells, the anchor is zero and the steps are plain ones, against the observed counts. */
trf_status trf_maxent_descend(const trf_maxent *model, const trf_maxent_steps *steps, trf_simd level);

/* The same, given room for a score and a number for each label. */
TRF_SIMD_DECLARE(void, trf_maxent_step_through, const trf_maxent *model,
                 const trf_maxent_steps *steps, float *scores, double *odds);

enum { TRF_DUAL_BLOCK = 8 };

/* Steps of dual coordinate ascent for a classifier with a weight for every pair. */
typedef struct {
    size_t count;
    const int64_t *order; /* [count] Rows. */
    double l2;
    size_t width;         /* The labels, rounded up to whole TRF_DUAL_BLOCKs. */
    float *weights;       /* [attributes][width] Changed in place, */
    float *distributions; /* [count][labels] as are these. */
    double loss, gap;     /* Each row adds its own, as they were before its step. */
} trf_maxent_dual;

/* Of the model, only the matrix, the targets and the number of labels are read. */
trf_status trf_maxent_ascend(const trf_maxent *model, trf_maxent_dual *dual, trf_simd level);

/* The same, given zeroed room for `width` scores and three times as many doubles. */
TRF_SIMD_DECLARE(void, trf_maxent_ascend_through, const trf_maxent *model, trf_maxent_dual *dual,
                 float *scores, double *room);

/* One thread's lines, or groups for TRF_MAXENT_EXPECT. */
TRF_SIMD_DECLARE(double, trf_maxent_range, const trf_maxent *model, trf_maxent_step step,
                 size_t begin, size_t end);

#endif
