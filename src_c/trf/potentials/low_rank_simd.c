/* Low-rank pair potentials, in which words meet through short vectors.
 *
 * The words behind a position sum to H = Σ_d gate_d ⊙ (in[word] + in[its class]), and the word at
 * the position gains (out[word] + out[its class]) · H: a sum of potentials on pairs.
 *
 * These terms also move the local normalisers, which bend with H. The counterweight that cancels
 * them has a slope in H for the last word and for the class, and one layer of rectified units.
 *
 * A fitted counterweight is wrong far from the data, and words that call for one another take H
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
};
_Static_assert((int)PENALTY < (int)TRF_HISTORY_FLOATS, "a history must fit its room");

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
    for (int i = 0; i < count; i++, row += rank) scores[i] += trf_dot(row, h->room + SUMMARY, rank);
}

/* The rows of the slopes and of the heads that serve ln z(h), at level 0, or ln z(h, c). */
TRF_INLINE float *slope_of(const trf_history *h, int level, int32_t class) {
    return row_of(h, SLOPES, level ? h->layout->words + class : h->at[-1]);
}

TRF_INLINE float *head_of(const trf_history *h, int level, int32_t class) {
    return row_of(h, HEADS, level ? class : h->layout->classes);
}

TRF_INLINE float counterweight(const trf_history *h, int level, int32_t class) {
    return trf_dot(slope_of(h, level, class), h->room + SUMMARY, h->potential->sizes[RANK]) +
           trf_dot(head_of(h, level, class), h->room + ACTIVATIONS, h->potential->sizes[UNITS]);
}

static float shared(const trf_history *h, int32_t class) {
    const float *output = row_of(h, OUTPUTS, h->layout->words + class);
    return trf_dot(output, h->room + SUMMARY, h->potential->sizes[RANK]) +
           counterweight(h, 0, class) + counterweight(h, 1, class) - h->room[PENALTY];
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
        h->room[GRADIENT + i] = 0;
    }
}

/* AdaGrad's rate for a row, after a slope of that mean square. */
TRF_INLINE float row_rate(float rate, float *sum, float square) {
    return rate * trf_rough_rsqrt(trf_splat(*sum += square))[0];
}

static void fit_own(trf_history *h, const trf_descent *descent, int32_t first, int count,
                    const float *residuals) {
    const int rank = h->potential->sizes[RANK];
    const float *summary = h->room + SUMMARY, power = trf_dot(summary, summary, rank) / rank;
    const float usual = descent->rate;
    float *squares = descent->squares + h->layout->words + h->layout->classes + first;
    float *row = row_of(h, OUTPUTS, first), *gradient = h->room + GRADIENT;
    for (int j = 0; j < count; j++, row += rank) {
        const float residual = residuals[j];
        const float rate = row_rate(usual, squares + j, residual * residual * power);
        for (int i = 0; i < rank; i += TRF_LANES) {
            trf_vec out = trf_load(row + i);
            trf_store(gradient + i, trf_load(gradient + i) + residual * out);
            trf_store(row + i, out - rate * residual * trf_load(summary + i));
        }
    }
}

static void fit_row(float *row, const float *slope, int rank, float rate, float *square) {
    trf_add_scaled(row, slope, -row_rate(rate, square, trf_dot(slope, slope, rank) / rank), rank);
}

static void fit_history(trf_history *h, const trf_descent *descent) {
    const int rank = h->potential->sizes[RANK];
    float *squares = descent->squares;
    float *gate_squares = squares + 2 * (h->layout->words + h->layout->classes);
    float to_input[MAX_RANK], to_gate[MAX_RANK];
    for (int d = 1; d <= h->depth && d <= h->potential->reach; d++) {
        if (is_repeated(h->at, d)) continue;
        const int32_t word = h->at[-d], class = class_symbol(h, word);
        float *gate = row_of(h, GATES, d - 1);
        float *own = row_of(h, INPUTS, word), *common = row_of(h, INPUTS, class);
        for (int i = 0; i < rank; i += TRF_LANES) {
            trf_vec back = trf_load(h->room + GRADIENT + i) * trf_load(h->room + KEPT + i);
            trf_store(to_input + i, back * trf_load(gate + i));
            trf_store(to_gate + i, back * (trf_load(own + i) + trf_load(common + i)));
        }
        fit_row(own, to_input, rank, descent->rate, squares + word);
        fit_row(common, to_input, rank, descent->rate, squares + class);
        fit_row(gate, to_gate, rank, descent->rate, gate_squares + d - 1);
    }
}

/* The penalty is left out, or the units would learn to cancel it. */
static void add_counterweights(const trf_history *h, int32_t class, float residuals[2]) {
    for (int level = 0; level < 2; level++) residuals[level] += counterweight(h, level, class);
}

/* A gradient step. Dividing by the power of what a weight multiplies keeps it from overshooting
 * where H is large, which is where loops are. */
static void fit_counterweights(const trf_history *h, int32_t class, const float residuals[2],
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
    read_history, add_own,     shared,             read_to_fit,
    fit_own,      fit_history, add_counterweights, fit_counterweights,
    TRF_SIMD(trf_low_rank_add_scores),
};
