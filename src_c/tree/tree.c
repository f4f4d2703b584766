/* Going up, a vertex v adds to its parent's scores the message
 *
 *     m(p) = ln Σ_c exp(edge[p, c] + b_v(c)),      b_v = vertex[v] + its children's messages.
 *
 * The terms of that sum, normalised, are p(y_v = c | y_parent = p), which going down turns the
 * parent's marginal into the edge's and the child's.
 *
 * This is the plain form, in log space, for scores too far apart for tree_simd.c.
 */
#include "tree/tree.h"

#include <stdlib.h>

#include "fields/softmax.h"

size_t trf_tree_order(const int32_t *parents, size_t vertices, int32_t *waiting, int32_t *order) {
    size_t listed = 0;
    for (size_t v = 0; v < vertices; v++)
        if (parents[v] >= 0) waiting[parents[v]]++;
    for (size_t v = 0; v < vertices; v++)
        if (!waiting[v]) order[listed++] = (int32_t)v;
    for (size_t next = 0; next < listed; next++) {
        int32_t parent = parents[order[next]];
        if (parent >= 0 && !--waiting[parent]) order[listed++] = parent;
    }
    return listed;
}

/* Fill `terms` with p(y_v | y_parent = y), and return m(y). */
static double condition(const trf_tree *tree, size_t v, size_t y, double *terms) {
    const double *edge = tree->edge + ((size_t)tree->kind[v] * tree->labels + y) * tree->labels;
    for (size_t c = 0; c < tree->labels; c++) terms[c] = edge[c] + tree->vertex[v * tree->labels + c];
    return trf_softmax(terms, tree->labels);
}

static void pass_up(const trf_tree *tree, double *terms, double *log_z, double *marginals) {
    size_t labels = tree->labels;
    for (size_t at = 0; at < tree->vertices; at++) {
        size_t v = (size_t)tree->order[at];
        memcpy(marginals + v * labels, tree->vertex + v * labels, labels * sizeof *marginals);
        log_z[v] = trf_softmax(marginals + v * labels, labels);
        for (size_t c = 0; c < labels; c++) tree->vertex[v * labels + c] -= log_z[v];
        for (size_t y = 0; y < labels && tree->parents[v] >= 0; y++)
            tree->vertex[(size_t)tree->parents[v] * labels + y] += condition(tree, v, y, terms);
    }
}

static void pass_down(const trf_tree *tree, double *terms, double *marginals, double *pairs) {
    size_t labels = tree->labels;
    for (size_t at = tree->vertices; at-- > 0;) {
        size_t v = (size_t)tree->order[at];
        if (tree->parents[v] < 0) continue;
        memset(marginals + v * labels, 0, labels * sizeof *marginals);
        for (size_t y = 0; y < labels; y++) {
            condition(tree, v, y, terms);
            for (size_t c = 0; c < labels; c++) {
                double both = marginals[(size_t)tree->parents[v] * labels + y] * terms[c];
                marginals[v * labels + c] += both;
                pairs[((size_t)tree->kind[v] * labels + y) * labels + c] += both;
            }
        }
    }
}

trf_status trf_tree_sum(const trf_tree *tree, trf_simd level, double *log_z, double *marginals,
                        double *pairs) {
    trf_status status = TRF_SIMD_PICK(level, trf_tree_sum_scaled)(tree, log_z, marginals, pairs);
    if (status != TRF_TOO_LARGE) return status;
    double *terms = malloc(tree->labels * sizeof *terms);
    if (!terms) return TRF_NO_MEMORY;
    pass_up(tree, terms, log_z, marginals);
    memset(pairs, 0, tree->kinds * tree->labels * tree->labels * sizeof *pairs);
    pass_down(tree, terms, marginals, pairs);
    free(terms);
    return TRF_OK;
}

/* The best label of v under its parent's label y. */
static size_t best_child(const trf_tree *tree, size_t v, size_t y, double *score) {
    const double *edge = tree->edge + ((size_t)tree->kind[v] * tree->labels + y) * tree->labels;
    const double *own = tree->vertex + v * tree->labels;
    size_t best = 0;
    *score = edge[0] + own[0];
    for (size_t c = 1; c < tree->labels; c++)
        if (edge[c] + own[c] > *score) *score = edge[best = c] + own[c];
    return best;
}

void trf_tree_best(const trf_tree *tree, int32_t *labels) {
    double score;
    for (size_t at = 0; at < tree->vertices; at++) {
        size_t v = (size_t)tree->order[at];
        for (size_t y = 0; y < tree->labels && tree->parents[v] >= 0; y++) {
            best_child(tree, v, y, &score);
            tree->vertex[(size_t)tree->parents[v] * tree->labels + y] += score;
        }
    }
    for (size_t at = tree->vertices; at-- > 0;) {
        size_t v = (size_t)tree->order[at];
        labels[v] = (int32_t)(tree->parents[v] < 0
                                  ? trf_softmax_best(tree->vertex + v * tree->labels, tree->labels)
                                  : best_child(tree, v, (size_t)labels[tree->parents[v]], &score));
    }
}
