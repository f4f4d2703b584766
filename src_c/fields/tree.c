/* Going up, a vertex v adds to its parent's scores the message
 *
 *     m(p) = ln Σ_c exp(edge[p, c] + b_v(c)),      b_v = vertex[v] + its children's messages.
 *
 * The terms of that sum, normalised, are p(y_v = c | y_parent = p), which going down turns the
 * parent's marginal into the edge's and the child's.
 *
 * Each edge matrix and each b_v is exponentiated once, after a shift by its maximum. Where their
 * products all underflow, as large feature values make them, that sum is redone in log space.
 */
#include "fields/tree.h"

#include <stdlib.h>

#include "fields/softmax.h"

#define TINY 1e-250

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

typedef struct {
    const trf_tree *tree;
    double *factors; /* [kinds × labels, labels] exp(edge − its row's shift) */
    double *shifts;  /* [kinds × labels] */
    double *terms;   /* [labels] */
    double *below;   /* [labels] exp(b_v), normalised. */
} passes;

/* Fill `terms` for one label of v's parent, and return their sum. m(p) is `shift` + ln of that. */
static inline double fill_terms(passes *p, size_t v, size_t row, double log_z, double *shift) {
    size_t labels = p->tree->labels;
    double sum = 0;
    for (size_t c = 0; c < labels; c++)
        sum += p->terms[c] = p->factors[row * labels + c] * p->below[c];
    *shift = p->shifts[row];
    if (sum > TINY) return sum;
    for (size_t c = 0; c < labels; c++)
        p->terms[c] = p->tree->edge[row * labels + c] + (p->tree->vertex[v * labels + c] - log_z);
    return trf_softmax_shift(p->terms, labels, shift);
}

static void pass_up(passes *p, double *log_z, double *marginals) {
    const trf_tree *tree = p->tree;
    size_t labels = tree->labels;
    for (size_t at = 0; at < tree->vertices; at++) {
        size_t v = (size_t)tree->order[at];
        memcpy(p->below, tree->vertex + v * labels, labels * sizeof *p->below);
        log_z[v] = trf_softmax(p->below, labels);
        memcpy(marginals + v * labels, p->below, labels * sizeof *p->below);
        for (size_t y = 0; y < labels && tree->parents[v] >= 0; y++) {
            double shift, sum = fill_terms(p, v, (size_t)tree->kind[v] * labels + y, log_z[v], &shift);
            tree->vertex[(size_t)tree->parents[v] * labels + y] += shift + log(sum);
        }
    }
}

static void pass_down(passes *p, const double *log_z, double *marginals, double *pairs) {
    const trf_tree *tree = p->tree;
    size_t labels = tree->labels;
    for (size_t at = tree->vertices; at-- > 0;) {
        size_t v = (size_t)tree->order[at];
        if (tree->parents[v] < 0) continue;
        double *own = marginals + v * labels;
        memcpy(p->below, own, labels * sizeof *own);
        memset(own, 0, labels * sizeof *own);
        for (size_t y = 0; y < labels; y++) {
            size_t row = (size_t)tree->kind[v] * labels + y;
            double shift, sum = fill_terms(p, v, row, log_z[v], &shift);
            double scale = marginals[(size_t)tree->parents[v] * labels + y] / sum;
            for (size_t c = 0; c < labels; c++) {
                own[c] += scale * p->terms[c];
                pairs[row * labels + c] += scale * p->terms[c];
            }
        }
    }
}

trf_status trf_tree_sum(const trf_tree *tree, double *log_z, double *marginals, double *pairs) {
    size_t labels = tree->labels, rows = tree->kinds * labels;
    passes p = {.tree = tree, .factors = calloc(rows * labels + rows + 2 * labels, sizeof(double))};
    if (!p.factors) return TRF_NO_MEMORY;
    p.shifts = p.factors + rows * labels;
    p.terms = p.shifts + rows;
    p.below = p.terms + labels;
    for (size_t row = 0; row < rows; row++) {
        memcpy(p.factors + row * labels, tree->edge + row * labels, labels * sizeof(double));
        trf_softmax_shift(p.factors + row * labels, labels, &p.shifts[row]);
    }
    pass_up(&p, log_z, marginals);
    pass_down(&p, log_z, marginals, pairs);
    free(p.factors);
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
