#include "ngram/kneser_ney.h"

#include "core/memory.h"
#include "ngram/table.h"

enum { AHEAD = 24 };

/* Whether an n-gram may occur elsewhere too. Most long ones cannot, and need no hashing. */
static inline int may_repeat(const int32_t *shorter, int32_t context, int32_t suffix) {
    return context >= 0 && suffix >= 0 && shorter[context] > 1 && shorter[suffix] > 1;
}

static inline int32_t append(trf_ngram_counts *found, int32_t context, int32_t suffix,
                             int32_t word) {
    size_t number = found->size++;
    found->contexts[number] = context;
    found->suffixes[number] = suffix;
    found->words[number] = word;
    found->counts[number] = 0;
    return (int32_t)number;
}

trf_status trf_ngram_count(const int32_t *tokens, size_t length, int32_t begin, int32_t *ending,
                           const int32_t *shorter, trf_ngram_counts *found) {
    if (length > INT32_MAX) return TRF_TOO_LARGE;
    size_t slots = 1;
    for (size_t t = 1; t < length; t++) slots += 2 * may_repeat(shorter, ending[t - 1], ending[t]);
    int32_t *seen = trf_memory_zeros(slots, sizeof *seen); /* One more than an n-gram's number. */
    if (!seen) return TRF_NO_MEMORY;

    found->size = 0;
    int32_t context = -1;
    for (size_t t = 0; t < length; t++) {
        if (t + AHEAD < length) {
            uint64_t hash = trf_ngram_hash(ending[t + AHEAD - 1], tokens[t + AHEAD]);
            __builtin_prefetch(&seen[trf_hash_slot(hash, slots)]);
        }
        int32_t suffix = ending[t], word = tokens[t], number;
        if (context < 0 || word == begin) {
            number = -1;
        } else if (!may_repeat(shorter, context, suffix)) {
            number = append(found, context, suffix, word);
        } else {
            size_t at = trf_hash_slot(trf_ngram_hash(context, word), slots);
            while ((number = seen[at] - 1) >= 0 &&
                   (found->contexts[number] != context || found->words[number] != word))
                at = at + 1 < slots ? at + 1 : 0;
            if (number < 0) seen[at] = (number = append(found, context, suffix, word)) + 1;
        }
        if (number >= 0) found->counts[number]++;
        ending[t] = number;
        context = suffix;
    }
    free(seen);
    return TRF_OK;
}

void trf_ngram_adjust(const int32_t *counts, size_t size, const int32_t *suffixes, size_t longer,
                      int32_t *adjusted) {
    memset(adjusted, 0, size * sizeof *adjusted);
    for (size_t i = 0; i < longer; i++) adjusted[suffixes[i]]++;
    for (size_t i = 0; i < size; i++) adjusted[i] = adjusted[i] ? adjusted[i] : counts[i];
}

int trf_ngram_discounts(const int32_t *adjusted, size_t size, double discounts[4]) {
    size_t with_count[6] = {0};
    for (size_t i = 0; i < size; i++) with_count[adjusted[i] < 5 ? adjusted[i] : 5]++;
    int sound = with_count[1] && with_count[2] && with_count[3];
    for (int k = 1; k <= 3 && sound; k++) {
        double y = with_count[1] / (with_count[1] + 2.0 * with_count[2]);
        discounts[k] = k - (k + 1) * y * with_count[k + 1] / with_count[k];
        sound = discounts[k] > 0;
    }
    for (int k = 0; k <= 3; k++)
        if (!k || !sound) discounts[k] = k / 2.0;
    return sound;
}

trf_status trf_ngram_smooth(const trf_ngram_counts *ngrams, const int32_t *adjusted,
                            const double discounts[4], int32_t prune, const float *lower,
                            size_t shorter, float *probabilities, float *gammas) {
    struct { double total, taken; } *sums = trf_memory_zeros(shorter, sizeof *sums);
    if (!sums) return TRF_NO_MEMORY;
    for (size_t i = 0; i < ngrams->size; i++) {
        int32_t count = adjusted[i];
        double taken = ngrams->counts[i] > prune ? discounts[count < 3 ? count : 3] : count;
        sums[ngrams->contexts[i]].total += count;
        sums[ngrams->contexts[i]].taken += taken;
        probabilities[i] = (float)(count - taken);
    }
    for (size_t h = 0; h < shorter; h++)
        gammas[h] = sums[h].total ? (float)(sums[h].taken / sums[h].total) : 1;
    for (size_t i = 0; i < ngrams->size; i++) {
        int32_t h = ngrams->contexts[i];
        double mass = probabilities[i] + sums[h].taken * lower[ngrams->suffixes[i]];
        probabilities[i] = (float)(mass / sums[h].total);
    }
    free(sums);
    return TRF_OK;
}
