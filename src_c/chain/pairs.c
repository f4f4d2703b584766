/* A frequent attribute has a row in a table of sums. A counting sort brings the occurrences of each
 * of the others together, and its few targets are then tallied. */
#include "chain/pairs.h"

typedef struct {
    int32_t target;
    float amount;
} occurrence;

typedef struct {
    size_t last_attribute; /* One more than the last attribute that had this target. */
    double sum;
} tally;

static int compare_keys(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static trf_status add_attribute(trf_pairs *pairs, size_t attribute, const occurrence *seen,
                                const occurrence *end, tally *tallies) {
    const size_t first = pairs->count;
    for (; seen < end; seen++) {
        if (seen->target < 0) continue;
        tally *own = tallies + seen->target;
        if (own->last_attribute != attribute + 1) {
            *own = (tally){attribute + 1, 0};
            TRF_TRY(TRF_RESERVE(pairs->keys, pairs->key_capacity, pairs->count + 1));
            pairs->keys[pairs->count++] = (int64_t)attribute << 32 | seen->target;
        }
        own->sum += seen->amount;
    }
    if (pairs->count > first + 1)
        qsort(pairs->keys + first, pairs->count - first, sizeof *pairs->keys, compare_keys);
    TRF_TRY(TRF_RESERVE(pairs->sums, pairs->sum_capacity, pairs->count));
    for (size_t k = first; k < pairs->count; k++)
        pairs->sums[k] = tallies[pairs->keys[k] & INT32_MAX].sum;
    return TRF_OK;
}

/* Adding anything but -0 to a sum of -0 changes its bits, so that marks the pairs that were not seen. */
static trf_status add_row(trf_pairs *pairs, size_t attribute, const double *sums, size_t labels) {
    TRF_TRY(TRF_RESERVE(pairs->keys, pairs->key_capacity, pairs->count + labels));
    TRF_TRY(TRF_RESERVE(pairs->sums, pairs->sum_capacity, pairs->count + labels));
    for (size_t label = 0; label < labels; label++) {
        pairs->keys[pairs->count] = (int64_t)((uint64_t)attribute << 32 | label);
        pairs->sums[pairs->count] = sums[label];
        pairs->count += sums[label] != 0 || !signbit(sums[label]);
    }
    return TRF_OK;
}

typedef struct {
    int64_t *places; /* [attributes] Each one's next place in `sorted`, or ~(its place in `table`). */
    occurrence *sorted;
    double *table;
    tally *tallies;
} counter;

/* Give each attribute a row if that takes no more room than its occurrences, and else room for those. */
static trf_status make_room(counter *self, const trf_tokens *tokens, size_t length,
                            const uint8_t *is_edge, size_t attributes, int64_t labels) {
    int64_t cells = 0, listed = 0, *places = self->places = trf_memory_zeros(attributes, sizeof *places);
    if (!places) return TRF_NO_MEMORY;
    for (int64_t k = 0, entries = tokens->offsets[length]; k < entries; k++)
        places[tokens->attributes[k]]++;
    for (size_t a = 0; a < attributes; a++) {
        const int64_t count = places[a];
        if (count >= labels && !is_edge[a]) places[a] = ~cells, cells += labels;
        else places[a] = listed, listed += count;
    }
    self->sorted = trf_memory_zeros((size_t)listed, sizeof *self->sorted);
    self->table = trf_memory_zeros((size_t)cells, sizeof *self->table);
    if (!self->sorted || !self->table) return TRF_NO_MEMORY;
    for (int64_t cell = 0; cell < cells; cell++) self->table[cell] = -0.0;
    return TRF_OK;
}

trf_status trf_pairs_count(trf_pairs *pairs, const trf_tokens *tokens, size_t length,
                           const int32_t *targets, const float *weights, const uint8_t *is_edge,
                           size_t attribute_count, size_t target_count) {
    enum { AHEAD = 64 };
    const int64_t entries = tokens->offsets[length];
    int32_t labels = 1;
    for (size_t t = 0; t < length; t++) labels = targets[2 * t] >= labels ? targets[2 * t] + 1 : labels;
    *pairs = (trf_pairs){0};
    counter self = {.tallies = trf_memory_zeros(target_count, sizeof(tally))};
    trf_status status = self.tallies ? make_room(&self, tokens, length, is_edge, attribute_count, labels)
                                     : TRF_NO_MEMORY;
    for (size_t t = 0; t < length && status == TRF_OK; t++)
        for (int64_t k = tokens->offsets[t]; k < tokens->offsets[t + 1]; k++) {
            if (k + AHEAD < entries) __builtin_prefetch(self.places + tokens->attributes[k + AHEAD]);
            const int32_t a = tokens->attributes[k];
            const float amount = tokens->values ? weights[t] * tokens->values[k] : weights[t];
            if (self.places[a] >= 0)
                self.sorted[self.places[a]++] = (occurrence){targets[2 * t + is_edge[a]], amount};
            else if (targets[2 * t] >= 0)
                self.table[~self.places[a] + targets[2 * t]] += (double)amount + 0.0;
        }
    for (size_t a = 0, first = 0; a < attribute_count && status == TRF_OK; a++) {
        const int64_t place = self.places[a];
        status = place < 0
                     ? add_row(pairs, a, self.table + ~place, (size_t)labels)
                     : add_attribute(pairs, a, self.sorted + first, self.sorted + place, self.tallies);
        first = place < 0 ? first : (size_t)place;
    }
    free(self.places);
    free(self.sorted);
    free(self.table);
    free(self.tallies);
    return status;
}
