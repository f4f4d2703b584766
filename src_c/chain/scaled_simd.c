/* Forward-backward in scaled arithmetic, with one sequence in each vector lane.
 *
 *     α_t(j) = e_t(j) Σ_i α_{t-1}(i) M(i,j) / c_t        e_t(j) = exp(score_t(j) - max_t)
 *     β_{t-1}(i) = Σ_j M(i,j) e_t(j) β_t(j) / c_t        ln Z = Σ_t ln c_t + max_t
 *
 * where c_t makes α_t sum to 1. With sequences in the lanes, and not labels, no sum crosses lanes,
 * and M = exp(transitions) costs only its links: pairs without a weight share the term base·Σα.
 *
 * Hazard: a state that underflows is lost for good, so chain.c sends wide or forbidden transitions
 * to the log-space kernel.
 */
#include "chain/chain.h"

#if TRF_LANES == 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif TRF_LANES == 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif
#ifdef __clang__
#define INTERLEAVE(a, b, places) __builtin_shufflevector(a, b, places)
#else
#define INTERLEAVE(a, b, places) __builtin_shuffle(a, b, (trf_ivec){places})
#endif

typedef double wide_vec __attribute__((vector_size(8 * TRF_LANES)));

typedef struct {
    trf_sequence *sequences;
    size_t count, longest;
    trf_vec *alpha, *emission; /* [longest, labels + 1]; the extra state stays zero. */
    trf_vec *beta, *block;     /* [stride + 1] */
    float *idle;               /* [stride] The row of a lane that has no token. */
} lanes;

/* Interleaving the two halves of a square, log2(side) times, transposes it. */
TRF_INLINE void transpose(trf_vec square[TRF_LANES]) {
    enum { HALF = TRF_LANES / 2 };
#pragma GCC unroll 4
    for (int round = 1; round < TRF_LANES; round *= 2) {
        trf_vec mixed[TRF_LANES];
#pragma GCC unroll 8
        for (int i = 0; i < HALF; i++) {
            mixed[2 * i] = INTERLEAVE(square[i], square[i + HALF], LOW_HALVES);
            mixed[2 * i + 1] = INTERLEAVE(square[i], square[i + HALF], HIGH_HALVES);
        }
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++) square[i] = mixed[i];
    }
}

/* Move position t between the sequences' rows and `block`, which has a vector for each label. */
TRF_INLINE void exchange(const lanes *group, size_t t, size_t stride, int outward) {
    float *rows[TRF_LANES];
    for (size_t i = 0; i < TRF_LANES; i++) {
        int active = i < group->count && t < group->sequences[i].length;
        rows[i] = active ? group->sequences[i].scores + t * stride : group->idle;
    }
    for (size_t j = 0; j < stride; j += TRF_LANES) {
        trf_vec square[TRF_LANES];
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++)
            square[i] = outward ? group->block[j + i] : trf_load(rows[i] + j);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++) {
            if (outward) trf_store(rows[i] + j, square[i]);
            else group->block[j + i] = square[i];
        }
    }
}

/* One position of α, from the scores in `block`. Gives c_t and max_t. */
TRF_INLINE void advance(const trf_chain *chain, const lanes *group, size_t t, trf_vec *scale,
                        trf_vec *shift) {
    const size_t labels = chain->labels, *offsets = chain->incoming.offsets;
    const trf_link *links = chain->incoming.links;
    trf_vec *alpha = group->alpha + t * (labels + 1), *emission = group->emission + t * (labels + 1);
    const trf_vec *previous = t ? alpha - (labels + 1) : NULL, *scores = group->block;
    trf_vec best = scores[0], total = {0};
    for (size_t j = 1; j < labels; j++) best = trf_max(best, scores[j]);
    for (size_t j = 0; j < labels; j++) emission[j] = trf_exp(scores[j] - best);
    for (size_t j = 0; j < labels; j++) {
        trf_vec even = trf_splat(t ? chain->base[j] : 1), odd = {0};
        for (size_t k = offsets[j], end = t ? offsets[j + 1] : 0; k < end; k += TRF_LINK_RUN) {
            even += links[k].factor * previous[links[k].label];
            odd += links[k + 1].factor * previous[links[k + 1].label];
        }
        total += alpha[j] = emission[j] * (even + odd);
    }
    trf_vec inverse = 1.0f / total;
    for (size_t j = 0; j < labels; j++) alpha[j] *= inverse, emission[j] *= inverse;
    alpha[labels] = emission[labels] = (trf_vec){0};
    *scale = total, *shift = best;
}

static void forward(const trf_chain *chain, const lanes *group, trf_ivec lengths) {
    enum { FACTORS = 16 }; /* Each c_t lies within e^±42, so this many fit in a double. */
    wide_vec product = 1.0 - (wide_vec){0}, log_z = {0};
    for (size_t t = 0; t < group->longest; t++) {
        trf_vec scale, shift;
        trf_ivec active = lengths > (int32_t)t;
        exchange(group, t, chain->stride, 0);
        advance(chain, group, t, &scale, &shift);
        product *= __builtin_convertvector(trf_select(active, scale, trf_splat(1)), wide_vec);
        log_z += __builtin_convertvector(trf_select(active, shift, trf_splat(0)), wide_vec);
        if (t % FACTORS == FACTORS - 1 || t + 1 == group->longest)
            for (size_t i = 0; i < group->count; i++) log_z[i] += log(product[i]), product[i] = 1;
    }
    for (size_t i = 0; i < group->count; i++) group->sequences[i].log_z = log_z[i];
}

/* β_{t-1} from `onward` = e_t β_t / c_t, adding each link's α_{t-1}(i)·onward(j) to its sum. */
TRF_INLINE void retreat(const trf_chain *chain, const trf_vec *alpha, const trf_vec *onward,
                        trf_vec common, trf_vec *beta) {
    enum { STEP = TRF_PAD / TRF_LANES };
    const size_t labels = chain->labels, *offsets = chain->outgoing.offsets;
    const trf_link *links = chain->outgoing.links;
    trf_vec *sums = (trf_vec *)chain->link_sums;
    for (size_t i = 0; i < labels; i++) {
        trf_vec even = common, odd = {0}, from = alpha[i];
        for (size_t k = offsets[i], end = offsets[i + 1]; k < end; k += TRF_LINK_RUN) {
            trf_vec first = onward[links[k].label], second = onward[links[k + 1].label];
            even += links[k].factor * first;
            odd += links[k + 1].factor * second;
            sums[k * STEP] += from * first;
            sums[(k + 1) * STEP] += from * second;
        }
        beta[i] = even + odd;
    }
}

/* β is 0 past a sequence's end and its weight at the end, so that every marginal is weighted. */
static void backward(const trf_chain *chain, const lanes *group, trf_ivec lengths, trf_vec weights) {
    const size_t labels = chain->labels;
    memset(group->beta, 0, labels * sizeof(trf_vec));
    memset(group->block, 0, chain->stride * sizeof(trf_vec));
    for (size_t t = group->longest; t-- > 0;) {
        trf_vec *alpha = group->alpha + t * (labels + 1);
        trf_vec *onward = group->emission + t * (labels + 1);
        trf_vec ending = trf_select(lengths == (int32_t)t + 1, weights, trf_splat(0)), common = {0};
        for (size_t j = 0; j < labels; j++) {
            trf_vec beta = group->beta[j] + ending;
            group->block[j] = alpha[j] * beta;
            common += chain->base[j] * (onward[j] *= beta);
        }
        exchange(group, t, chain->stride, 1);
        if (t) retreat(chain, alpha - (labels + 1), onward, common, group->beta);
    }
}

static void write_log_alpha(const trf_chain *chain, const lanes *group, float *const *filtered) {
    for (size_t t = 0; t < group->longest; t++) {
        const trf_vec *alpha = group->alpha + t * (chain->labels + 1);
        for (size_t i = 0; i < group->count; i++) {
            if (t >= group->sequences[i].length) continue;
            float *row = filtered[i] + t * chain->stride;
            for (size_t j = 0; j < chain->labels; j++)
                row[j] = alpha[j][i] > 0 ? logf(alpha[j][i]) : -INFINITY;
        }
    }
}

void TRF_SIMD(trf_scaled_posteriors)(trf_chain *chain, trf_sequence *sequences, size_t count,
                                     float *const *filtered) {
    for (size_t first = 0; first < count; first += TRF_LANES) {
        lanes group = {.sequences = sequences + first};
        trf_ivec lengths = {0};
        trf_vec weights = {0};
        for (; group.count < TRF_LANES && first + group.count < count; group.count++) {
            const trf_sequence *sequence = group.sequences + group.count;
            lengths[group.count] = (int32_t)sequence->length;
            weights[group.count] = sequence->weight;
            if (sequence->length > group.longest) group.longest = sequence->length;
        }
        group.alpha = (trf_vec *)chain->work;
        group.emission = group.alpha + group.longest * (chain->labels + 1);
        group.beta = group.emission + group.longest * (chain->labels + 1);
        group.block = group.beta + chain->stride + 1;
        group.idle = memset(group.block + chain->stride + 1, 0, chain->stride * sizeof(float));
        forward(chain, &group, lengths);
        if (filtered) write_log_alpha(chain, &group, filtered + first);
        backward(chain, &group, lengths, weights);
    }
}
