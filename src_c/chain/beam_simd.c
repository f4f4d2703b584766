/* Forward-backward over each position's few likely labels, for stochastic steps with many labels.
 *
 * It is not exact, so it may only choose where an exact method starts. The recurrences are those of
 * scaled_simd.c. A label is kept if it is gold, or near the best in its score plus the transition from
 * the likeliest label before it.
 *
 * Hazard: hundreds of unlikely labels have much mass between them, and it grows if no step sees it. So
 * a label that is d nats short of the beam is kept with the probability e^-d, and raised by d.
 */
#include "chain/chain.h"
#include "core/hash.h"

static const float BEAM = 5; /* In nats. */
/* A smaller residual is rounded at random to this or to 0, so that most vectors of them are all 0. */
static const float MIN_RESIDUAL = 1e-2f;

enum { MAX_KEPT = 32 };

typedef struct {
    size_t count;
    float inverse; /* 1 / c_t */
    int32_t labels[MAX_KEPT]; /* Gold is first. */
    float emission[MAX_KEPT], alpha[MAX_KEPT];
} position;

_Static_assert(sizeof(position) <= TRF_BEAM_CELLS * sizeof(float), "TRF_BEAM_CELLS is too small");

TRF_INLINE trf_vec ranked(const float *scores, const float *into, size_t j) {
    return into ? trf_load(scores + j) + trf_load(into + j) : trf_load(scores + j);
}

typedef uint32_t lane_states __attribute__((vector_size(4 * TRF_LANES)));

/* The bits of any number that training has touched are random enough, and need no state. */
static inline uint64_t random_from(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return trf_hash_mix(bits);
}

/* About -ln u for a uniform u: a float's bits are nearly linear in its logarithm. */
TRF_INLINE trf_vec exponential(lane_states *states) {
    *states = *states * 1664525 + 1013904223;
    const trf_vec uniform = __builtin_convertvector((trf_ivec)(*states >> 1 | 1), trf_vec);
    return __builtin_convertvector(((127 + 31) << 23) - (trf_ivec)uniform, trf_vec) *
           (0.693147f * 0x1p-23f);
}

/* Fill in the kept labels, and raise the scores of those that chance kept. */
static void choose(const trf_chain *chain, float *scores, const float *into, int32_t gold,
                   position *here) {
    trf_vec top = trf_splat(-INFINITY), other = top;
    for (size_t j = 0; j < chain->stride; j += TRF_PAD)
        for (int v = 0; v < TRF_PAD; v += TRF_LANES) {
            if (v / TRF_LANES % 2) other = trf_max(ranked(scores, into, j + v), other);
            else top = trf_max(ranked(scores, into, j + v), top);
        }
    const float best = trf_max_lanes(trf_max(top, other));
    lane_states states = (uint32_t)(random_from(best) + TRF_GOLDEN * (uint32_t)gold) +
                         (lane_states)trf_lane_numbers() * (uint32_t)TRF_GOLDEN;
    states = (states ^ states >> 15) * 0x2C1B3C6D;
    float least = best - BEAM;
    size_t count;
    here->labels[0] = gold;
    for (int tries = 0;; least += 1.5f) { /* Where too many are kept, the beam narrows. */
        count = 1;
        for (size_t j = 0; j < chain->labels && count < MAX_KEPT; j += TRF_LANES) {
            unsigned kept = trf_bits_of(ranked(scores, into, j) + exponential(&states) > least);
            for (; kept && count < MAX_KEPT; kept &= kept - 1)
                count += (here->labels[count] = (int32_t)j + __builtin_ctz(kept)) != gold;
        }
        if (count < MAX_KEPT || ++tries == 16) break;
    }
    for (size_t k = 1; k < count; k++) {
        const int32_t j = here->labels[k];
        const float level = least - (into ? into[j] : 0);
        scores[j] = scores[j] > level ? scores[j] : level;
    }
    here->count = count;
}

/* exp of the row's cells at the kept labels, less `shift`; 0 in the rest of the last vector. */
TRF_INLINE void factors_of(const float *row, const position *here, float shift, float *factors) {
    for (size_t k = 0; k < here->count; k += TRF_LANES) {
        trf_vec cells;
        for (int i = 0; i < TRF_LANES; i++)
            cells[i] = row[here->labels[k + i < here->count ? k + i : 0]];
        const trf_ivec is_kept = trf_lane_numbers() < (int32_t)(here->count - k);
        trf_store(factors + k, (trf_vec)((trf_ivec)trf_exp(cells - shift) & is_kept));
    }
}

/* Gives ln Z over the kept labels, which is not finite if the scaled numbers ran out of range. */
static double forward(const trf_chain *chain, const trf_sequence *sequence, const int32_t *gold) {
    position *here = (position *)chain->work;
    float *scores = sequence->scores;
    const float *into = NULL;
    double log_z = 0;
    for (size_t t = 0; t < sequence->length; t++, here++, scores += chain->stride) {
        float shift = -INFINITY, total = 0, factors[MAX_KEPT];
        choose(chain, scores, into, gold[t], here);
        for (size_t k = 0; k < here->count; k++)
            shift = scores[here->labels[k]] > shift ? scores[here->labels[k]] : shift;
        factors_of(scores, here, shift, here->emission);
        for (size_t k = 0; k < MAX_KEPT; k++) here->alpha[k] = !t;
        for (size_t i = 0; t && i < here[-1].count; i++) {
            factors_of(chain->transitions + (size_t)here[-1].labels[i] * chain->stride, here, 0,
                       factors);
            for (size_t k = 0; k < here->count; k += TRF_LANES)
                trf_store(here->alpha + k,
                          trf_load(here->alpha + k) + here[-1].alpha[i] * trf_load(factors + k));
        }
        size_t best = 0;
        for (size_t k = 0; k < here->count; k++) {
            total += here->alpha[k] *= here->emission[k];
            best = here->alpha[k] > here->alpha[best] ? k : best;
        }
        if (!(total > 1e-30f && total < 1e30f)) return NAN;
        here->inverse = 1 / total;
        for (size_t k = 0; k < here->count; k++) here->alpha[k] *= here->inverse;
        into = chain->transitions + (size_t)here->labels[best] * chain->stride;
        log_z += shift + logf(total);
    }
    return log_z;
}

static inline float rounded(float residual) {
    const float threshold = MIN_RESIDUAL * 0x1p-24f * (float)(random_from(residual) >> 40);
    return residual >= MIN_RESIDUAL ? residual : residual > threshold ? MIN_RESIDUAL : 0;
}

static void backward(trf_chain *chain, trf_sequence *sequence) {
    const size_t stride = chain->stride;
    const float weight = sequence->weight;
    float beta[MAX_KEPT], onward[MAX_KEPT], factors[MAX_KEPT];
    for (size_t k = 0; k < MAX_KEPT; k++) beta[k] = 1;
    for (size_t t = sequence->length; t-- > 0;) {
        const position *here = (const position *)chain->work + t;
        float *row = sequence->scores + t * stride, others = 0;
        for (size_t k = 1; k < here->count; k++)
            others += row[here->labels[k]] = weight * rounded(here->alpha[k] * beta[k]);
        row[here->labels[0]] = -others;
        if (!t) break;
        for (size_t k = 0; k < here->count; k++) onward[k] = here->emission[k] * here->inverse * beta[k];
        for (size_t i = 0; i < here[-1].count; i++) {
            const size_t from = (size_t)here[-1].labels[i] * stride;
            const float mass = weight * here[-1].alpha[i];
            float sum = 0;
            factors_of(chain->transitions + from, here, 0, factors);
            for (size_t k = 0; k < here->count; k++) {
                sum += factors[k] * onward[k];
                chain->pairs[from + (size_t)here->labels[k]] += mass * factors[k] * onward[k];
            }
            beta[i] = sum;
        }
        chain->pairs[(size_t)here[-1].labels[0] * stride + (size_t)here->labels[0]] -= weight;
    }
}

void TRF_SIMD(trf_beam_residuals)(trf_chain *chain, trf_sequence *sequence, const int32_t *gold) {
    sequence->log_z = forward(chain, sequence, gold);
    memset(sequence->scores, 0, sequence->length * chain->stride * sizeof(float));
    if (isfinite(sequence->log_z)) backward(chain, sequence);
}
