/* Sum-product with probabilities in place of logarithms, so that a message is a matrix product.
 *
 * With F = exp(edge − its largest), and b_v kept at the sum 1:
 *
 *     up:    m_v = F b_v,   b_parent ← b_parent ∘ m_v
 *     down:  p(y_parent = y, y_v = c) = p(y_parent = y) F[y, c] b_v[c] / m_v[y]
 *
 * An entry of b that underflowed could never be lifted again by later messages. So F and b are held
 * to floors whose product is still a normal number, and the caller is told if one is passed.
 */
#include <math.h>

#include "core/dvec.h"
#include "core/memory.h"
#include "tree/tree.h"

#define MIN_FACTOR 1e-100
#define MIN_BELIEF 1e-200

/* Rows are padded with zeros to `width`, a whole number of vectors. */
typedef struct {
    size_t labels, width;
    double *factors, *pairs;    /* [kinds, labels, width] */
    double *shifts;             /* [kinds] */
    double *beliefs, *messages; /* [vertices, width]; going down, beliefs become marginals. */
} passes;

TRF_INLINE double largest(const double *scores, size_t count) {
    double top = scores[0];
    for (size_t i = 1; i < count; i++) top = scores[i] > top ? scores[i] : top;
    return top;
}

TRF_INLINE void exponentiate(const passes *p, double *restrict row, const double *scores, double top) {
    for (size_t c = 0; c < p->labels; c++) row[c] = scores[c] - top;
    for (size_t c = p->labels; c < p->width; c++) row[c] = -INFINITY;
    for (size_t c = 0; c < p->width; c += TRF_DLANES)
        for (size_t lane = 0; lane < TRF_DLANES; lane++) row[c + lane] = trf_dexp(row[c + lane]);
}

TRF_INLINE int reaches(const double *row, size_t count, double floor) {
    int64_t below = 0;
    for (size_t c = 0; c < count; c++) below |= row[c] < floor;
    return !below;
}

/* Scale a belief to the sum 1, add the old sum's logarithm to `log_z`, and say if it is safe. */
TRF_INLINE int normalise(const passes *p, double *belief, double *log_z) {
    trf_dvec sums = {0};
    for (size_t c = 0; c < p->width; c += TRF_DLANES) sums += trf_dload(belief + c);
    double sum = trf_dsum_lanes(sums), scale = 1 / sum;
    for (size_t c = 0; c < p->width; c += TRF_DLANES)
        trf_dstore(belief + c, trf_dload(belief + c) * scale);
    *log_z += log(sum);
    return reaches(belief, p->labels, MIN_BELIEF);
}

static int start(const passes *p, const trf_tree *tree, double *log_z) {
    size_t labels = p->labels, width = p->width;
    for (size_t kind = 0; kind < tree->kinds; kind++) {
        p->shifts[kind] = largest(tree->edge + kind * labels * labels, labels * labels);
        for (size_t row = kind * labels; row < (kind + 1) * labels; row++) {
            exponentiate(p, p->factors + row * width, tree->edge + row * labels, p->shifts[kind]);
            if (!reaches(p->factors + row * width, labels, MIN_FACTOR)) return 0;
        }
    }
    for (size_t v = 0; v < tree->vertices; v++) {
        log_z[v] = largest(tree->vertex + v * labels, labels);
        exponentiate(p, p->beliefs + v * width, tree->vertex + v * labels, log_z[v]);
        if (!normalise(p, p->beliefs + v * width, &log_z[v])) return 0;
    }
    return 1;
}

static int pass_up(const passes *p, const trf_tree *tree, double *log_z) {
    size_t labels = p->labels, width = p->width;
    for (size_t at = 0; at < tree->vertices; at++) {
        size_t v = (size_t)tree->order[at];
        if (tree->parents[v] < 0) continue;
        const double *factors = p->factors + (size_t)tree->kind[v] * labels * width;
        const double *own = p->beliefs + v * width;
        double *above = p->beliefs + (size_t)tree->parents[v] * width;
        for (size_t y = 0; y < labels; y++) {
            trf_dvec sums = {0};
            for (size_t c = 0; c < width; c += TRF_DLANES)
                sums += trf_dload(factors + y * width + c) * trf_dload(own + c);
            above[y] *= p->messages[v * width + y] = trf_dsum_lanes(sums);
        }
        log_z[v] += p->shifts[tree->kind[v]];
        if (!normalise(p, above, &log_z[v])) return 0;
    }
    return 1;
}

static void pass_down(const passes *p, const trf_tree *tree) {
    size_t labels = p->labels, width = p->width;
    for (size_t at = tree->vertices; at-- > 0;) {
        size_t v = (size_t)tree->order[at], first = (size_t)tree->kind[v] * labels * width;
        if (tree->parents[v] < 0) continue;
        const double *above = p->beliefs + (size_t)tree->parents[v] * width;
        const double *factors = p->factors + first;
        double *own = p->beliefs + v * width, *pairs = p->pairs + first;
        double *restrict ratios = p->messages + v * width;
        for (size_t y = 0; y < labels; y++) ratios[y] = above[y] / ratios[y];
        for (size_t c = 0; c < width; c += TRF_DLANES) {
            trf_dvec belief = trf_dload(own + c), marginal = {0};
            for (size_t y = 0; y < labels; y++) {
                trf_dvec both = ratios[y] * trf_dload(factors + y * width + c) * belief;
                trf_dstore(pairs + y * width + c, trf_dload(pairs + y * width + c) + both);
                marginal += both;
            }
            trf_dstore(own + c, marginal);
        }
    }
}

static void unpad(const passes *p, double *to, const double *from, size_t rows) {
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * p->labels, from + row * p->width, p->labels * sizeof *to);
}

trf_status TRF_SIMD(trf_tree_sum_scaled)(const trf_tree *tree, double *log_z, double *marginals,
                                         double *pairs) {
    size_t width = (tree->labels + TRF_DLANES - 1) / TRF_DLANES * TRF_DLANES;
    size_t edge_cells = tree->kinds * tree->labels * width, vertex_cells = tree->vertices * width;
    passes p = {.labels = tree->labels, .width = width};
    p.factors = trf_memory_zeros(2 * (edge_cells + vertex_cells) + tree->kinds, sizeof(double));
    if (!p.factors) return TRF_NO_MEMORY;
    p.pairs = p.factors + edge_cells;
    p.beliefs = p.pairs + edge_cells;
    p.messages = p.beliefs + vertex_cells;
    p.shifts = p.messages + vertex_cells;
    int safe = start(&p, tree, log_z) && pass_up(&p, tree, log_z);
    if (safe) {
        pass_down(&p, tree);
        unpad(&p, marginals, p.beliefs, tree->vertices);
        unpad(&p, pairs, p.pairs, tree->kinds * tree->labels);
    }
    free(p.factors);
    return safe ? TRF_OK : TRF_TOO_LARGE;
}
