/* The best paths, read from Viterbi's tables.
 *
 * Read from the end, every path but the best follows a better one for a while, turns off it once,
 * and then keeps to the best sources. What the turn costs is known from δ, so the next best path
 * is the cheapest turn off a path already found.
 */
#include "chain/chain.h"

typedef struct {
    double regret; /* How far its path falls short of the best. */
    size_t parent, position;
    int32_t label;
} turn;

trf_status trf_chain_viterbi(trf_chain *chain, trf_sequence *sequence, int32_t *path) {
    size_t last = sequence->length - 1, best = 0;
    TRF_TRY(trf_cells_reserve(&chain->work, &chain->work_capacity, (last + 2) * chain->stride));
    TRF_SIMD_PICK(chain->level, trf_viterbi_forward)(chain, sequence);
    const float *delta = sequence->scores + last * chain->stride;
    for (size_t j = 1; j < chain->labels; j++) best = delta[j] > delta[best] ? j : best;
    path[last] = (int32_t)best;
    if (isfinite(delta[best]))
        TRF_SIMD_PICK(chain->level, trf_viterbi_trace)(chain, sequence, path, last);
    else memset(path, -1, sequence->length * sizeof *path);
    return TRF_OK;
}

/* Put a turn in its place among turns[first .. *count), keeping only the `wanted` cheapest. */
static void offer(turn *turns, size_t first, size_t *count, size_t wanted, turn new) {
    if (!(new.regret < (*count == wanted ? turns[wanted - 1].regret : INFINITY))) return;
    size_t at = *count < wanted ? (*count)++ : wanted - 1;
    for (; at > first && turns[at - 1].regret > new.regret; at--) turns[at] = turns[at - 1];
    turns[at] = new;
}

/* Offer every turn off path `number` that comes before its own. */
static void offer_turns(const trf_chain *chain, const trf_sequence *sequence, const int32_t *path,
                        size_t number, turn *turns, size_t *count, size_t wanted) {
    const size_t stride = chain->stride;
    for (size_t t = turns[number].position; t-- > 0;) {
        const float *delta = sequence->scores + t * stride, *onward = NULL;
        if (t + 1 < sequence->length) onward = trf_chain_into(chain, sequence, t + 1) + path[t + 1];
        double taken = delta[path[t]] + (onward ? onward[(size_t)path[t] * stride] : 0);
        for (size_t i = 0; i < chain->labels; i++) {
            if ((int32_t)i == path[t]) continue;
            double cost = taken - (delta[i] + (onward ? onward[i * stride] : 0));
            turn new = {turns[number].regret + cost, number, t, (int32_t)i};
            offer(turns, number + 1, count, wanted, new);
        }
    }
}

trf_status trf_chain_nbest(trf_chain *chain, trf_sequence *sequence, size_t wanted, int32_t *paths,
                           size_t *found) {
    const size_t length = sequence->length;
    TRF_TRY(trf_chain_viterbi(chain, sequence, paths));
    if (!(*found = paths[0] >= 0)) return TRF_OK;
    turn *turns = calloc(wanted, sizeof *turns);
    if (!turns) return TRF_NO_MEMORY;
    turns[0].position = length;
    for (size_t number = 0; number < *found; number++) {
        int32_t *path = paths + number * length;
        if (number) {
            memcpy(path, paths + turns[number].parent * length, length * sizeof *path);
            path[turns[number].position] = turns[number].label;
            TRF_SIMD_PICK(chain->level, trf_viterbi_trace)(chain, sequence, path,
                                                           turns[number].position);
        }
        if (number + 1 < wanted) offer_turns(chain, sequence, path, number, turns, found, wanted);
    }
    free(turns);
    return TRF_OK;
}
