/* The RBM's two products with rows of data. Most units of such a row are 0, so each product is a
 * short sum of the rows of another matrix, and its vectors run along the hidden units.
 */
#include <stdlib.h>

#include "fields/logistic.h"
#include "fields/rbm.h"

/* The rows of a batch that an update takes at once, so that they stay in cache. */
enum { BLOCK = 128 };

typedef struct {
    const float *row;
    float value;
} term;

/* A term for each of `count` values, `stride` apart, that is not 0. Returns their number. */
static size_t gather(const float *values, size_t stride, size_t count, const float *rows,
                     size_t units, term *terms) {
    size_t active = 0;
    for (size_t n = 0; n < count; n++) {
        terms[active] = (term){rows + n * units, values[n * stride]};
        active += values[n * stride] != 0;
    }
    return active;
}

TRF_INLINE void add_tile(float *row, size_t first, size_t width, float keep, const term *terms,
                         size_t count) {
    trf_vec sums[8];
    for (size_t j = 0; j < width; j++) sums[j] = keep * trf_load(row + first + j * TRF_LANES);
    for (size_t n = 0; n < count; n++)
        for (size_t j = 0; j < width; j++)
            sums[j] += terms[n].value * trf_load(terms[n].row + first + j * TRF_LANES);
    for (size_t j = 0; j < width; j++) trf_store(row + first + j * TRF_LANES, sums[j]);
}

/* row = keep × row + Σ terms. */
static void add_terms(float *row, size_t units, float keep, const term *terms, size_t count) {
    size_t j = 0;
    for (; j + 8 * TRF_LANES <= units; j += 8 * TRF_LANES) add_tile(row, j, 8, keep, terms, count);
    for (; j + TRF_LANES <= units; j += TRF_LANES) add_tile(row, j, 1, keep, terms, count);
    if (j == units) return;
    const int left = (int)(units - j);
    trf_vec sum = keep * trf_load_first(row + j, left);
    for (size_t n = 0; n < count; n++) sum += terms[n].value * trf_load_first(terms[n].row + j, left);
    trf_store_first(row + j, sum, left);
}

trf_status TRF_SIMD(trf_rbm_activate)(const trf_rbm_layer *up, const float *rows, size_t count,
                                      float *probabilities) {
    const size_t units = up->outputs;
    term *terms = malloc((up->inputs + 1) * sizeof *terms);
    if (!terms) return TRF_NO_MEMORY;
    for (size_t n = 0; n < count; n++, rows += up->inputs, probabilities += units) {
        const size_t active = gather(rows, 1, up->inputs, up->weights, units, terms);
        memcpy(probabilities, up->bias, units * sizeof *probabilities);
        add_terms(probabilities, units, 1, terms, active);
        for (size_t j = 0; j < units; j += TRF_LANES) {
            const int left = (int)(units - j);
            trf_vec input = trf_load_first(probabilities + j, left);
            trf_store_first(probabilities + j, trf_logistic(input), left);
        }
    }
    free(terms);
    return TRF_OK;
}

trf_status TRF_SIMD(trf_rbm_update)(float *weights, size_t visible_units, size_t hidden_units,
                                    float keep, const float *visible, const float *hidden,
                                    size_t count) {
    term terms[BLOCK];
    for (size_t first = 0; first < count; first += BLOCK, keep = 1) {
        const size_t rows = count - first < BLOCK ? count - first : BLOCK;
        for (size_t i = 0; i < visible_units; i++) {
            const size_t active = gather(visible + first * visible_units + i, visible_units, rows,
                                         hidden + first * hidden_units, hidden_units, terms);
            if (active || keep != 1)
                add_terms(weights + i * hidden_units, hidden_units, keep, terms, active);
        }
    }
    return TRF_OK;
}
