/* Forward-backward in log space, with vectors across labels. It takes any scores at all.
 *
 *     in_t(j) = ln Σ_i exp(a_{t-1}(i) + T(i,j))        a_t(j) = score_t(j) + in_t(j) - max_t
 *
 * Going back needs no β, as p(y_{t-1} = i | y_t = j) = exp(a_{t-1}(i) + T(i,j) - in_t(j)).
 *
 * Hazard: an unreachable state gives -inf - -inf. trf_exp takes that NaN to 0, which is right.
 */
#include "chain/chain.h"

TRF_INLINE float row_max(const float *row, size_t stride) {
    trf_vec best = trf_load(row);
    for (size_t j = TRF_LANES; j < stride; j += TRF_LANES) best = trf_max(best, trf_load(row + j));
    return trf_max_lanes(best);
}

double TRF_SIMD(trf_log_softmax)(float *row, size_t stride, float weight) {
    float best = row_max(row, stride);
    trf_vec total = {0};
    for (size_t j = 0; j < stride; j += TRF_LANES) {
        trf_vec term = trf_exp(trf_load(row + j) - best);
        trf_store(row + j, term);
        total += term;
    }
    float sum = trf_sum_lanes(total), factor = sum > 0 ? weight / sum : 0;
    for (size_t j = 0; j < stride; j += TRF_LANES) trf_store(row + j, trf_load(row + j) * factor);
    return best + log(sum);
}

/* in_t for the labels from j on, one vector of them. */
TRF_INLINE trf_vec arriving(const trf_chain *chain, const float *previous, const float *into,
                            size_t j) {
    trf_vec best = trf_splat(-INFINITY), sum = {0};
    for (size_t i = 0; i < chain->labels; i++)
        best = trf_max(best, previous[i] + trf_load(into + i * chain->stride + j));
    for (size_t i = 0; i < chain->labels; i++)
        sum += trf_exp(previous[i] + trf_load(into + i * chain->stride + j) - best);
    for (size_t lane = 0; lane < TRF_LANES && j + lane < chain->labels; lane++)
        best[lane] += logf(sum[lane]);
    return best;
}

/* Leaves a in `work`, and in_t in place of the scores. */
void TRF_SIMD(trf_log_forward)(const trf_chain *chain, trf_sequence *sequence) {
    const size_t stride = chain->stride;
    double log_z = 0;
    float *a = chain->work, *scores = sequence->scores;
    for (size_t t = 0; t < sequence->length; t++, a += stride, scores += stride) {
        /* Taking the scores' maximum out first keeps large ones from rounding in_t away. */
        float level = row_max(scores, stride);
        for (size_t j = 0; j < stride; j += TRF_LANES) {
            trf_vec in = {0};
            if (t) in = arriving(chain, a - stride, trf_chain_into(chain, sequence, t), j);
            trf_store(a + j, trf_load(scores + j) - level + in);
            trf_store(scores + j, in);
        }
        float best = row_max(a, stride);
        for (size_t j = 0; j < stride; j += TRF_LANES) trf_store(a + j, trf_load(a + j) - best);
        log_z += (double)level + best;
    }
    double last = 0;
    for (size_t j = 0; j < chain->labels; j++) last += exp((a - stride)[j]);
    sequence->log_z = log_z + log(last);
}

static void move_pairs(trf_chain *chain, float *sums) {
    for (size_t cell = 0; cell < chain->labels * chain->stride; cell++) {
        chain->pairs[cell] += sums[cell];
        sums[cell] = 0;
    }
}

void TRF_SIMD(trf_log_backward)(trf_chain *chain, trf_sequence *sequence) {
    enum { MOVE_EVERY = 512 }; /* Positions that single precision can add up. */
    const size_t labels = chain->labels, stride = chain->stride, last = sequence->length - 1;
    float *sums = memset(chain->work + (last + 1) * stride, 0, labels * stride * sizeof(float));
    float *marginal = chain->work + last * stride; /* Each row of a becomes its marginals. */
    TRF_SIMD(trf_log_softmax)(marginal, stride, sequence->weight);
    for (size_t t = last; t > 0; t--, marginal -= stride) {
        const float *into = trf_chain_into(chain, sequence, t), *in = sequence->scores + t * stride;
        float *own = sequence->transitions ? sequence->transitions + t * labels * stride : NULL;
        float *previous = marginal - stride, total = 0;
        for (size_t i = 0; i < labels; i++) {
            trf_vec sum = {0};
            for (size_t j = 0, cell = i * stride; j < stride; j += TRF_LANES, cell += TRF_LANES) {
                trf_vec pair = trf_load(marginal + j) *
                               trf_exp(previous[i] + trf_load(into + cell) - trf_load(in + j));
                if (own) trf_store(own + cell, pair);
                trf_store(sums + cell, trf_load(sums + cell) + pair);
                sum += pair;
            }
            total += previous[i] = trf_sum_lanes(sum);
        }
        /* Rounding must not add up along the sequence. */
        float factor = total != 0 ? sequence->weight / total : 0;
        for (size_t i = 0; i < stride; i++) previous[i] = i < labels ? previous[i] * factor : 0;
        if (t % MOVE_EVERY == 1) move_pairs(chain, sums);
    }
    memcpy(sequence->scores, chain->work, (last + 1) * stride * sizeof(float));
}

void TRF_SIMD(trf_log_normalize_steps)(const trf_chain *chain, trf_sequence *sequence) {
    const size_t stride = chain->stride;
    for (size_t t = 1; t < sequence->length; t++) {
        const float *into = trf_chain_into(chain, sequence, t);
        float *scores = sequence->scores + t * stride, *previous = scores - stride;
        for (size_t i = 0; i < chain->labels; i++, into += stride) {
            trf_vec top = trf_splat(-INFINITY), sum = {0};
            for (size_t j = 0; j < stride; j += TRF_LANES)
                top = trf_max(top, trf_load(scores + j) + trf_load(into + j));
            float best = trf_max_lanes(top);
            for (size_t j = 0; j < stride; j += TRF_LANES)
                sum += trf_exp(trf_load(scores + j) + trf_load(into + j) - best);
            /* A state with no way out can only come last. */
            previous[i] = best == -INFINITY ? best : previous[i] - best - logf(trf_sum_lanes(sum));
        }
    }
}
