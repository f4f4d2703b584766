/* Forward-backward in scaled arithmetic, with one sequence in each vector lane.
 *
 *     α_t(j) = e_t(j) Σ_i α_{t-1}(i) M(i,j) / c_t        e_t(j) = exp(score_t(j) - max_t)
 *     β_{t-1}(i) = Σ_j M(i,j) e_t(j) β_t(j) / c_t        ln Z = Σ_t ln c_t + max_t
 *
 * where c_t makes α_t sum to 1. With sequences in the lanes, and not labels, no sum crosses lanes,
 * and M = exp(transitions) costs only its links: pairs without a weight share the term base·Σα.
 *
 * Hazard: a state that underflows is lost for good, so chain.c sends wide transitions to the log-space
 * kernel. With forbidden ones, a lost state may be the only way to another, so `advance` checks.
 */
#include "chain/chain.h"
#include "chain/transpose.h"

typedef double wide_vec __attribute__((vector_size(8 * TRF_LANES)));

/* A state has `ways` vectors, so that one reading of a link serves that many times the lanes. */
enum { MAX_WAYS = TRF_LANES < TRF_PAD ? 2 : 1 };
#define EACH_WAY(w) _Pragma("GCC unroll 2") for (int w = 0; w < ways; w++)

typedef struct {
    trf_sequence *sequences;
    size_t count, longest;
    trf_ivec lengths[MAX_WAYS];
    trf_vec weights[MAX_WAYS];
    trf_vec *alpha, *emission; /* [longest, labels + 1, ways]; the extra state stays zero. */
    trf_vec *inverses;         /* [longest, ways] 1 / c_t */
    float *idle;               /* [stride] The row of a lane that has no token. */
} lanes;

/* Move position t between the sequences' rows and the states of one way. */
TRF_INLINE void exchange(const trf_chain *chain, const lanes *group, size_t t, int way, trf_vec *states,
                         const int ways, const int outward) {
    const size_t labels = chain->labels;
    float *rows[TRF_LANES];
    for (size_t i = 0, k = (size_t)way * TRF_LANES; i < TRF_LANES; i++, k++) {
        int active = k < group->count && t < group->sequences[k].length;
        rows[i] = active ? group->sequences[k].scores + t * chain->stride : group->idle;
    }
    states += way;
    for (size_t j = 0; j < labels; j += TRF_LANES, states += TRF_LANES * ways) {
        trf_vec square[TRF_LANES];
        const int is_whole = j + TRF_LANES <= labels;
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++) {
            if (!outward) square[i] = trf_load(rows[i] + j);
            else square[i] = is_whole || j + i < labels ? states[i * ways] : (trf_vec){0};
        }
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < TRF_LANES; i++) {
            if (outward) trf_store(rows[i] + j, square[i]);
            else states[i * ways] = square[i]; /* Past the labels, on states that are not yet in use. */
        }
    }
    for (size_t j = (labels + TRF_LANES - 1) / TRF_LANES * TRF_LANES; outward && j < chain->stride;
         j += TRF_LANES)
        for (int i = 0; i < TRF_LANES; i++) trf_store(rows[i] + j, (trf_vec){0});
}

TRF_INLINE const trf_vec *state_at(const trf_vec *states, trf_link link, const int ways) {
    return (const trf_vec *)((const char *)states +
                             link.place * (ways * sizeof(trf_vec) / TRF_LINK_SCALE));
}

/* Replace one way's scores by e_t. Gives max_t. */
TRF_INLINE trf_vec exponentiate(trf_vec *states, size_t labels, const int ways) {
    trf_vec even = states[0], odd = states[(labels - 1) * ways];
    for (size_t j = 1; j + 1 < labels; j += 2)
        even = trf_max(even, states[j * ways]), odd = trf_max(odd, states[(j + 1) * ways]);
    const trf_vec best = trf_max(even, odd);
#pragma GCC unroll 2
    for (size_t j = 0; j < labels; j++) states[j * ways] = trf_exp(states[j * ways] - best);
    return best;
}

/* α_t and c_t from e_t. Gives whether every state that may occur is reached above the floor. */
TRF_INLINE int advance(const trf_chain *chain, const lanes *group, size_t t, trf_vec *scale,
                       const int ways) {
    const size_t labels = chain->labels, size = (labels + 1) * ways;
    const struct trf_link_row *row = chain->incoming.rows, *last = row + labels;
    const trf_link *links = chain->incoming.links, *link = links;
    const float *base = chain->base;
    trf_vec *alpha = group->alpha + t * size, *emission = group->emission + t * size;
    const trf_vec *previous = t ? alpha - size : NULL;
    const float floor = chain->floor;
    trf_vec total[MAX_WAYS] = {0};
    trf_ivec is_low = {0};
    for (size_t j = 0; !t && j < labels; j++)
        EACH_WAY(w) total[w] += alpha[j * ways + w] = emission[j * ways + w];
    for (; t && row < last; row++) {
        const size_t j = row->label;
        __builtin_prefetch(alpha + size + (last - row) * ways, 1, 2);
        trf_vec even[MAX_WAYS], odd[MAX_WAYS] = {0};
        EACH_WAY(w) even[w] = trf_splat(base[j]);
        for (const trf_link *end = links + row->end; link < end; link += TRF_LINK_RUN) EACH_WAY(w) {
            even[w] += link[0].factor * state_at(previous, link[0], ways)[w];
            odd[w] += link[1].factor * state_at(previous, link[1], ways)[w];
        }
        EACH_WAY(w) total[w] += alpha[j * ways + w] = emission[j * ways + w] * (even[w] + odd[w]);
        if (floor > 0) EACH_WAY(w) is_low |= (even[w] + odd[w] < floor) & (emission[j * ways + w] > 0);
    }
    trf_vec inverse[MAX_WAYS];
    EACH_WAY(w) {
        group->inverses[t * ways + w] = inverse[w] = 1.0f / (scale[w] = total[w]);
        alpha[labels * ways + w] = emission[labels * ways + w] = (trf_vec){0};
    }
    for (size_t j = 0; j < labels; j++) EACH_WAY(w) alpha[j * ways + w] *= inverse[w];
    return !trf_bits_of(is_low);
}

TRF_INLINE int forward(const trf_chain *chain, const lanes *group, const int ways) {
    enum { FACTORS = 16 }; /* Each c_t lies within e^±44, so this many fit in a double. */
    wide_vec product[MAX_WAYS], log_z[MAX_WAYS] = {0};
    EACH_WAY(w) product[w] = 1.0 - (wide_vec){0};
    for (size_t t = 0; t < group->longest; t++) {
        trf_vec scale[MAX_WAYS], shift[MAX_WAYS];
        trf_vec *emission = group->emission + t * (chain->labels + 1) * ways;
        for (int w = 0; w < ways; w++) {
            exchange(chain, group, t, w, emission, ways, 0);
            shift[w] = exponentiate(emission + w, chain->labels, ways);
        }
        if (!advance(chain, group, t, scale, ways)) return 0;
        EACH_WAY(w) {
            const trf_ivec active = group->lengths[w] > (int32_t)t;
            product[w] *= __builtin_convertvector(trf_select(active, scale[w], trf_splat(1)), wide_vec);
            log_z[w] += __builtin_convertvector(trf_select(active, shift[w], trf_splat(0)), wide_vec);
        }
        if (t % FACTORS != FACTORS - 1 && t + 1 != group->longest) continue;
        for (size_t k = 0; k < group->count; k++) {
            const size_t w = k / TRF_LANES, i = k % TRF_LANES;
            group->sequences[k].log_z = log_z[w][i] += log(product[w][i]);
            product[w][i] = 1;
        }
    }
    return 1;
}

/* Find β_t, and with it turn α_t into the marginals and e_t into e_t β_t / c_t. That of the next
 * position is `onward`, and `common` is its sum with the bases. Each link's α_t(i)·onward(j) goes to
 * its sum. β is 0 past a sequence's end and its weight at the end, so every marginal is weighted. */
TRF_INLINE void retreat(const trf_chain *chain, const lanes *group, size_t t, trf_vec *common,
                        const int ways) {
    const size_t labels = chain->labels, size = (labels + 1) * ways;
    const struct trf_link_row *row = chain->outgoing.rows, *last = row + labels;
    const trf_link *links = chain->outgoing.links,
                   *link = t + 1 < group->longest ? links : links + last[-1].end;
    const float *base = chain->base;
    trf_vec *alpha = group->alpha + t * size, *emission = group->emission + t * size;
    const trf_vec *onward = emission + size, *inverse = group->inverses + t * ways;
    trf_vec *sums = (trf_vec *)chain->link_sums, start[MAX_WAYS], total[MAX_WAYS] = {0};
    EACH_WAY(w)
        start[w] =
            common[w] + trf_select(group->lengths[w] == (int32_t)t + 1, group->weights[w], trf_splat(0));
    for (; row < last; row++) {
        const size_t i = row->label;
        /* The rows go in no order that the processor could follow, so the next position's are fetched.
         */
        __builtin_prefetch(alpha - (t ? last - row : 0) * ways, 1, 2);
        __builtin_prefetch(emission - (t ? last - row : 0) * ways, 1, 2);
        trf_vec even[MAX_WAYS], odd[MAX_WAYS] = {0}, from[MAX_WAYS];
        EACH_WAY(w) even[w] = start[w], from[w] = alpha[i * ways + w];
        for (const trf_link *end = links + row->end; link < end;
             link += TRF_LINK_RUN, sums += TRF_LINK_RUN) {
            trf_vec first_sum = sums[0], second_sum = sums[1];
            EACH_WAY(w) {
                const trf_vec first = state_at(onward, link[0], ways)[w],
                              second = state_at(onward, link[1], ways)[w];
                even[w] += link[0].factor * first, odd[w] += link[1].factor * second;
                first_sum += from[w] * first, second_sum += from[w] * second;
            }
            sums[0] = first_sum, sums[1] = second_sum;
        }
        EACH_WAY(w) {
            const trf_vec beta = even[w] + odd[w];
            alpha[i * ways + w] = from[w] * beta;
            total[w] += base[i] * (emission[i * ways + w] = emission[i * ways + w] * inverse[w] * beta);
        }
    }
    EACH_WAY(w) common[w] = total[w];
}

static void write_log_alpha(const trf_chain *chain, const lanes *group, float *const *filtered,
                            int ways) {
    for (size_t t = 0; t < group->longest; t++) {
        for (size_t k = 0; k < group->count; k++) {
            if (t >= group->sequences[k].length) continue;
            const float *alpha = (const float *)(group->alpha + t * (chain->labels + 1) * ways) + k;
            float *row = filtered[k] + t * chain->stride;
            for (size_t j = 0; j < chain->labels; j++, alpha += ways * TRF_LANES)
                row[j] = *alpha > 0 ? logf(*alpha) : -INFINITY;
        }
    }
}

TRF_INLINE int run(const trf_chain *chain, lanes *group, float *const *filtered, const int ways) {
    const size_t size = (chain->labels + 1) * ways;
    group->alpha = (trf_vec *)chain->work;
    group->inverses = group->alpha + group->longest * size;
    group->emission = group->inverses + group->longest * ways;
    group->idle = memset(group->emission + group->longest * size + TRF_LANES * ways, 0,
                         chain->stride * sizeof(float));
    if (!forward(chain, group, ways)) return 0;
    if (filtered) write_log_alpha(chain, group, filtered, ways);
    trf_vec common[MAX_WAYS] = {0};
    for (size_t t = group->longest; t-- > 0;) {
        retreat(chain, group, t, common, ways);
        for (int w = 0; w < ways; w++) exchange(chain, group, t, w, group->alpha + t * size, ways, 1);
    }
    return 1;
}

size_t TRF_SIMD(trf_scaled_posteriors)(trf_chain *chain, trf_sequence *sequences, size_t count,
                                       float *const *filtered) {
    for (size_t first = 0; first < count; first += MAX_WAYS * TRF_LANES) {
        lanes group = {.sequences = sequences + first};
        for (size_t k = 0; k < MAX_WAYS * TRF_LANES && first + k < count; group.count = ++k) {
            const trf_sequence *sequence = group.sequences + k;
            group.lengths[k / TRF_LANES][k % TRF_LANES] = (int32_t)sequence->length;
            group.weights[k / TRF_LANES][k % TRF_LANES] = sequence->weight;
            if (sequence->length > group.longest) group.longest = sequence->length;
        }
        float *const *own = filtered ? filtered + first : NULL;
        const int is_narrow = MAX_WAYS == 1 || group.count <= TRF_LANES;
        if (!(is_narrow ? run(chain, &group, own, 1) : run(chain, &group, own, MAX_WAYS))) return first;
    }
    return count;
}

void TRF_SIMD(trf_scaled_collect)(trf_chain *chain) {
    const trf_links *list = &chain->outgoing;
    trf_vec *sums = (trf_vec *)chain->link_sums;
    for (size_t r = 0, k = 0; r < chain->labels; r++) {
        double *pairs = chain->pairs + list->rows[r].label * chain->stride;
        for (; k < list->rows[r].end; sums[k++] = (trf_vec){0}) {
            const size_t to = list->links[k].place / TRF_LINK_SCALE;
            if (to == chain->labels) continue;
            const wide_vec wide = __builtin_convertvector(sums[k], wide_vec);
            double sum = 0;
            for (int i = 0; i < TRF_LANES; i += 4)
                sum += (wide[i] + wide[i + 2]) + (wide[i + 1] + wide[i + 3]);
            pairs[to] += sum * (chain->base[to] + list->links[k].factor);
        }
    }
}
