/* Low-rank pair potentials, in which words meet through short vectors.
 *
 * The words behind a position sum to H = Σ_d gate_d ⊙ (in[word] + in[its class]), and the word at
 * the position gains (out[word] + out[its class]) · H: a sum of potentials on pairs.
 *
 * These terms also move the local normalisers, which bend with H. The bias that cancels
 * them has a slope in H for the last word and for the class, and one layer of rectified units.
 *
 * A fitted bias is wrong far from the data, and words that call for one another take H
 * there. So a penalty takes weight away in step with H's Mahalanobis distance past a radius.
 */
#include <math.h>

#include "core/vec.h"
#include "trf/potentials/low_rank.h"

/* A history's room. AdaGrad has one sum for each row of the inputs, the outputs and the gates. */
enum {
    SUMMARY = 0, /* H */
    ACTIVATIONS = MAX_RANK,
    KEPT = 2 * MAX_RANK,     /* Dropout's factor for each element of H. */
    GRADIENT = 3 * MAX_RANK, /* Of the loss, with respect to H. */
    PENALTY = 4 * MAX_RANK,
    POWER, /* H's mean square. */
};
_Static_assert((int)POWER < (int)TRF_HISTORY_FLOATS, "a history must fit its room");

enum { TOGETHER = 32 }; /* The summaries of so many positions stay in the nearest cache. */

TRF_INLINE float *row_of(const trf_history *h, int array, int32_t number) {
    const int size = h->potential->sizes[array == HEADS || array == HIDDEN ? UNITS : RANK];
    return h->potential->arrays[array] + (size_t)number * size;
}

/* The symbol that stands for the class of a word. */
TRF_INLINE int32_t class_symbol(const trf_history *h, int32_t word) {
    return h->layout->words + h->layout->class_of[word];
}

/* A word counts once, where it is nearest. Otherwise one that calls for itself would do so ever
 * more strongly as it was repeated. */
TRF_INLINE int is_repeated(const int32_t *at, int distance) {
    int repeated = 0;
    for (int d = 1; d < distance; d++) repeated |= at[-d] == at[-distance];
    return repeated;
}

static void summarise(trf_history *h) {
    const int rank = h->potential->sizes[RANK];
    float *summary = h->room + SUMMARY;
    memset(summary, 0, rank * sizeof(float));
    for (int d = 1; d <= h->depth && d <= h->potential->reach; d++) {
        if (is_repeated(h->at, d)) continue;
        const float *word = row_of(h, INPUTS, h->at[-d]), *gate = row_of(h, GATES, d - 1);
        const float *class = row_of(h, INPUTS, class_symbol(h, h->at[-d]));
        for (int i = 0; i < rank; i += TRF_LANES) {
            trf_vec term = trf_load(gate + i) * (trf_load(word + i) + trf_load(class + i));
            trf_store(summary + i, trf_load(summary + i) + term);
        }
    }
}

/* `size` outputs of a matrix that has a row for each element of H, and then a row of biases. */
TRF_INLINE void transform(const float *matrix, const float *summary, int rank, int size,
                          float floor, float *outputs) {
    for (int u = 0; u < size; u += TRF_LANES) {
        /* Four running sums hide the latency of a multiply-add. */
        trf_vec sums[4] = {trf_load(matrix + (size_t)rank * size + u)};
        for (int i = 0; i < rank; i += 4)
            for (int j = 0; j < 4; j++)
                sums[j] += summary[i + j] * trf_load(matrix + (i + j) * size + u);
        trf_vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        trf_store(outputs + u, trf_max(sum, trf_splat(floor)));
    }
}

static void read_history(trf_history *h) {
    const int rank = h->potential->sizes[RANK], units = h->potential->sizes[UNITS];
    float whitened[MAX_RANK];
    summarise(h);
    transform(row_of(h, HIDDEN, 0), h->room + SUMMARY, rank, units, 0, h->room + ACTIVATIONS);
    transform(row_of(h, WHITENING, 0), h->room + SUMMARY, rank, rank, -INFINITY, whitened);
    h->room[PENALTY] = fmaxf(sqrtf(trf_dot(whitened, whitened, rank)) - *row_of(h, RADIUS, 0), 0);
}

static void add_own(const trf_history *h, int32_t first, int count, float *restrict scores) {
    const int rank = h->potential->sizes[RANK];
    const float *row = row_of(h, OUTPUTS, first);
    int j = 0;
    for (; j + 4 <= count; j += 4, row += 4 * rank) { /* Four sums hide a multiply-add's latency. */
        trf_vec sums[4] = {0};
        for (int i = 0; i < rank; i += TRF_LANES)
            for (int k = 0; k < 4; k++)
                sums[k] += trf_load(row + k * rank + i) * trf_load(h->room + SUMMARY + i);
        for (int k = 0; k < 4; k++) scores[j + k] += trf_sum_lanes(sums[k]);
    }
    for (; j < count; j++, row += rank) scores[j] += trf_dot(row, h->room + SUMMARY, rank);
}

/* The rows of the slopes and of the heads that serve ln z(h), at level 0, or ln z(h, c). */
TRF_INLINE float *slope_of(const trf_history *h, int level, int32_t class) {
    return row_of(h, SLOPES, level ? h->layout->words + class : h->at[-1]);
}

TRF_INLINE float *head_of(const trf_history *h, int level, int32_t class) {
    return row_of(h, HEADS, level ? class : h->layout->classes);
}

TRF_INLINE float bias(const trf_history *h, int level, int32_t class) {
    return trf_dot(slope_of(h, level, class), h->room + SUMMARY, h->potential->sizes[RANK]) +
           trf_dot(head_of(h, level, class), h->room + ACTIVATIONS, h->potential->sizes[UNITS]);
}

static float shared(const trf_history *h, int32_t class) {
    const float *output = row_of(h, OUTPUTS, h->layout->words + class);
    return trf_dot(output, h->room + SUMMARY, h->potential->sizes[RANK]) +
           bias(h, 0, class) + bias(h, 1, class) - h->room[PENALTY];
}

static void read_to_fit(trf_history *h, const trf_descent *descent, trf_rng *rng) {
    const int rank = h->potential->sizes[RANK];
    const float dropout = descent->dropout;
    uint8_t draws[MAX_RANK];
    summarise(h);
    for (int i = 0; i < rank; i += 8) memcpy(draws + i, &(uint64_t){trf_rng_bits(rng)}, 8);
    for (int i = 0; i < rank; i++) {
        h->room[KEPT + i] = draws[i] < dropout * 256 ? 0 : 1 / (1 - dropout);
        h->room[SUMMARY + i] *= h->room[KEPT + i];
    }
    h->room[POWER] = trf_dot(h->room + SUMMARY, h->room + SUMMARY, rank) / rank;
}

/* AdaGrad's rate for a row, after a slope of that mean square. */
TRF_INLINE float row_rate(float rate, float *sum, float square) {
    return rate * trf_rough_rsqrt(trf_splat(*sum += square))[0];
}

/* Add Σ factors[j · factor_stride] · (row j) to `sum`, TRF_PAD columns at a time. */
TRF_INLINE void add_rows(float *sum, const float *rows, size_t row_stride, const float *factors,
                         size_t factor_stride, int count, int rank) {
    enum { VECTORS = TRF_PAD / TRF_LANES };
    for (int i = 0; i < rank; i += TRF_PAD) {
        trf_vec sums[4][VECTORS] = {0};
        int j = 0;
        for (; j + 4 <= count; j += 4)
            for (int k = 0; k < 4; k++)
                for (int v = 0; v < VECTORS; v++)
                    sums[k][v] += factors[(j + k) * factor_stride] *
                                  trf_load(rows + (j + k) * row_stride + i + v * TRF_LANES);
        for (; j < count; j++)
            for (int v = 0; v < VECTORS; v++)
                sums[0][v] += factors[j * factor_stride] *
                              trf_load(rows + j * row_stride + i + v * TRF_LANES);
        for (int v = 0; v < VECTORS; v++) {
            float *to = sum + i + v * TRF_LANES;
            trf_store(to, trf_load(to) + (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]));
        }
    }
}

static void pass_back(trf_history *h, const trf_residuals *residuals) {
    const int rank = h->potential->sizes[RANK];
    float *gradient = memset(h->room + GRADIENT, 0, rank * sizeof(float));
    add_rows(gradient, row_of(h, OUTPUTS, h->layout->words), rank, residuals->classes, 1,
             h->layout->classes, rank);
    add_rows(gradient, row_of(h, OUTPUTS, residuals->first), rank, residuals->words, 1,
             residuals->count, rank);
    for (int i = 0; i < rank; i++) gradient[i] *= h->room[KEPT + i];
}

TRF_INLINE int owns(const trf_batch *batch, int32_t row) {
    return trf_hash_slot(row * TRF_GOLDEN, batch->members) == (size_t)batch->member;
}

/* Every position has every class, so each takes one step for many positions. */
static void fit_class_outputs(const trf_batch *batch, const trf_descent *descent, int first,
                              int count) {
    const trf_history *h = batch->histories + first;
    const int rank = h->potential->sizes[RANK], classes = h->layout->classes;
    float *squares = descent->squares + 2 * h->layout->words + classes, factors[TOGETHER];
    const int last = trf_team_share(classes, batch->member + 1, batch->members);
    for (int c = trf_team_share(classes, batch->member, batch->members); c < last; c++) {
        float square = 0;
        for (int i = 0; i < count; i++) {
            factors[i] = batch->residuals[first + i].classes[c];
            square += factors[i] * factors[i] * h[i].room[POWER];
        }
        const float rate = row_rate(descent->rate, squares + c, square);
        for (int i = 0; i < count; i++) factors[i] *= -rate;
        add_rows(row_of(h, OUTPUTS, h->layout->words + c), h->room + SUMMARY,
                 sizeof *h / sizeof(float), factors, 1, count, rank);
    }
}

static void fit_word_outputs(const trf_history *h, const trf_descent *descent,
                             const trf_residuals *own) {
    const int rank = h->potential->sizes[RANK];
    float *squares = descent->squares + h->layout->words + h->layout->classes + own->first;
    float *row = row_of(h, OUTPUTS, own->first);
    for (int j = 0; j < own->count; j++, row += rank) {
        const float residual = own->words[j];
        const float rate = row_rate(descent->rate, squares + j, residual * residual * h->room[POWER]);
        trf_add_scaled(row, h->room + SUMMARY, -rate * residual, rank);
    }
}

static void fit_row(float *row, const float *slope, int rank, float rate, float *square) {
    trf_add_scaled(row, slope, -row_rate(rate, square, trf_dot(slope, slope, rank) / rank), rank);
}

static void fit_gates(const trf_batch *batch, const trf_history *h, const trf_descent *descent) {
    const int rank = h->potential->sizes[RANK];
    float *squares = descent->squares + 2 * (h->layout->words + h->layout->classes), slope[MAX_RANK];
    for (int d = 1 + batch->member; d <= h->depth && d <= h->potential->reach; d += batch->members) {
        if (is_repeated(h->at, d)) continue;
        const float *own = row_of(h, INPUTS, h->at[-d]);
        const float *common = row_of(h, INPUTS, class_symbol(h, h->at[-d]));
        for (int i = 0; i < rank; i++) slope[i] = h->room[GRADIENT + i] * (own[i] + common[i]);
        fit_row(row_of(h, GATES, d - 1), slope, rank, descent->rate, squares + d - 1);
    }
}

static void fit_inputs(const trf_batch *batch, const trf_history *h, const trf_descent *descent) {
    const int rank = h->potential->sizes[RANK];
    float slope[MAX_RANK];
    for (int d = 1; d <= h->depth && d <= h->potential->reach; d++) {
        const int32_t word = h->at[-d], class = class_symbol(h, word);
        if (!owns(batch, class) || is_repeated(h->at, d)) continue;
        const float *gate = row_of(h, GATES, d - 1);
        for (int i = 0; i < rank; i++) slope[i] = h->room[GRADIENT + i] * gate[i];
        fit_row(row_of(h, INPUTS, word), slope, rank, descent->rate, descent->squares + word);
        fit_row(row_of(h, INPUTS, class), slope, rank, descent->rate, descent->squares + class);
    }
}

static void fit(const trf_batch *batch, const trf_descent *descent) {
    for (int i = 0; i < batch->size; i += TOGETHER)
        fit_class_outputs(batch, descent, i, batch->size - i < TOGETHER ? batch->size - i : TOGETHER);
    for (int i = 0; i < batch->size; i++) {
        const trf_residuals *own = batch->residuals + i;
        if (owns(batch, own->first)) fit_word_outputs(batch->histories + i, descent, own);
        fit_gates(batch, batch->histories + i, descent);
    }
    trf_team_meet(batch->team); /* The gates and the inputs read each other. */
    for (int i = 0; i < batch->size; i++) fit_inputs(batch, batch->histories + i, descent);
}

/* The penalty is left out, or the units would learn to cancel it. */
static void add_biases(const trf_history *h, int32_t class, float residuals[2]) {
    for (int level = 0; level < 2; level++) residuals[level] += bias(h, level, class);
}

/* A gradient step. Dividing by the power of what a weight multiplies keeps it from overshooting
 * where H is large, which is where loops are. */
static void fit_biases(const trf_history *h, int32_t class, const float residuals[2],
                               float rate) {
    const int rank = h->potential->sizes[RANK], units = h->potential->sizes[UNITS];
    const float *summary = h->room + SUMMARY, *activations = h->room + ACTIVATIONS;
    const float summary_rate = rate / (1 + trf_dot(summary, summary, rank));
    const float unit_rate = rate / (1 + trf_dot(activations, activations, units));
    float back[MAX_RANK], head_power = 1;
    memset(back, 0, units * sizeof(float));
    for (int level = 0; level < 2; level++) {
        float *head = head_of(h, level, class), residual = residuals[level];
        trf_add_scaled(back, head, residual, units);
        head_power += trf_dot(head, head, units);
        trf_add_scaled(head, activations, -unit_rate * residual, units);
        trf_add_scaled(slope_of(h, level, class), summary, -summary_rate * residual, rank);
    }
    for (int u = 0; u < units; u++) back[u] = activations[u] > 0 ? back[u] / head_power : 0;
    float *row = row_of(h, HIDDEN, 0);
    for (int i = 0; i <= rank; i++, row += units)
        trf_add_scaled(row, back, -summary_rate * (i < rank ? summary[i] : 1), units);
}

const trf_potential_kind TRF_SIMD(trf_low_rank) = {
    read_history, summarise, add_own, shared, read_to_fit, pass_back, fit,
    add_biases, fit_biases,
    TRF_SIMD(trf_low_rank_add_scores),
};
