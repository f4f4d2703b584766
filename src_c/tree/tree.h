/* Exact inference on a forest whose vertices share one set of labels:
 *
 *     ln p(y) = Σ_v vertex[v, y_v] + Σ_{v with a parent} edge[kind_v, y_parent(v), y_v] − ln Z.
 *
 * Edges of one kind share a matrix of scores. All scores are finite.
 */
#ifndef TRF_TREE_H
#define TRF_TREE_H

#include <stddef.h>
#include <stdint.h>

#include "core/simd.h"
#include "core/status.h"

typedef struct {
    size_t vertices, labels, kinds;
    const int32_t *parents; /* [vertices], −1 at a root. */
    const int32_t *order;   /* [vertices], from trf_tree_order. */
    const int32_t *kind;    /* [vertices], of the edge to the parent. */
    const double *edge;     /* [kinds, labels, labels] */
    double *vertex;         /* [vertices, labels]; inference overwrites it. */
} trf_tree;

/* List the vertices with children before parents, and return how many were listed. The others lie
 * on cycles, and are those left non-zero in `waiting`, which starts as `vertices` zeros. */
size_t trf_tree_order(const int32_t *parents, size_t vertices, int32_t *waiting, int32_t *order);

/* Sum-product. `log_z`, [vertices], sums over a tree to its ln Z. `marginals` is like `vertex`.
 * `pairs`, which is like `edge`, gets the sum of the marginals of each kind's edges. */
trf_status trf_tree_sum(const trf_tree *tree, trf_simd level, double *log_z, double *marginals,
                        double *pairs);

/* Its fast path, which leaves `vertex` alone. TRF_TOO_LARGE if the scores lie too far apart. */
TRF_SIMD_DECLARE(trf_status, trf_tree_sum_scaled, const trf_tree *tree, double *log_z,
                 double *marginals, double *pairs);

/* Max-product: the most probable labels. */
void trf_tree_best(const trf_tree *tree, int32_t *labels);

#endif
