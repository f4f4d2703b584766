/* Draws from a softmax or from a row of Kneser-Ney's shares. One seed gives the same at any width.
 */
#ifndef TRF_DRAWS_H
#define TRF_DRAWS_H

#include <math.h>

#include "trf/reference/lanes.h"

enum { COLUMNS = TRF_PAD, PARTS = COLUMNS / TRF_LANES, SHARES_AT_ONCE = 16 * COLUMNS };

/* How many of some shares, `stride` apart, fit in `*left`, short of the last. They are taken from
 * it. */
TRF_INLINE int take_shares(const float *shares, int count, int stride, float *left) {
    float sum = 0, taken = 0;
    int fitting = 0;
    for (int i = 0; i < count - 1; i++) {
        const int fits = (sum += shares[i * stride]) <= *left;
        fitting += fits, taken += shares[i * stride] * (float)fits;
    }
    *left -= taken;
    return fitting;
}

/* The total of some shares, and that of each column if they are laid out in rows of COLUMNS. */
TRF_INLINE float sum_columns(const float *shares, int size, float *columns) {
    trf_vec sums[PARTS] = {0}, total = {0};
    for (int i = 0; i < size; i += COLUMNS)
        for (int v = 0, at = i; v < PARTS && at < size; v++, at += TRF_LANES)
            sums[v] += trf_load_first(shares + at, size - at);
    for (int v = 0; v < PARTS; v++) trf_store(columns + v * TRF_LANES, sums[v]), total += sums[v];
    return trf_sum_lanes(total);
}

/* The share in which `left` falls: first its column, and then its row, with no branch on either. */
TRF_INLINE int pick(const float *shares, int size, const float *columns, float left) {
    const int column = take_shares(columns, size < COLUMNS ? size : COLUMNS, 1, &left);
    return column + COLUMNS * take_shares(shares + column, (size - column - 1) / COLUMNS + 1,
                                          COLUMNS, &left);
}

/* The same for a row that may be as long as the vocabulary. */
static int pick_from_row(const float *shares, int size, float left) {
    float columns[COLUMNS];
    for (int first = 0;; first += SHARES_AT_ONCE) {
        const int some = size - first < SHARES_AT_ONCE ? size - first : SHARES_AT_ONCE;
        const float total = sum_columns(shares + first, some, columns);
        if (left < total || first + some == size)
            return first + pick(shares + first, some, columns, left);
        left -= total;
    }
}

/* An item of the softmax of `scores` plus some rows, for a uniform number. It overwrites the
 * scores, which are padded to whole vectors. */
static int pick_from_softmax(float *scores, const float *const *rows, int count, int size,
                             float uniform) {
    trf_vec top = trf_splat(-INFINITY);
    for (int i = 0; i < size; i += TRF_LANES) {
        trf_vec sum = trf_load(scores + i);
        for (int k = 0; k < count; k++) sum += trf_load_first(rows[k] + i, size - i);
        trf_store(scores + i, sum);
        top = trf_select(trf_lane_numbers() < size - i, trf_max(top, sum), top);
    }
    const float largest = trf_max_lanes(top);
    for (int i = 0; i < size; i += TRF_LANES)
        trf_store(scores + i, trf_exp2((trf_load(scores + i) - largest) * TRF_LOG2_E));
    float columns[COLUMNS];
    const float total = sum_columns(scores, size, columns);
    return pick(scores, size, columns, uniform * total);
}

#endif
