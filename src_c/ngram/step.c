#include "ngram/step.h"

#include "ngram/sample.h"

typedef struct {
    trf_ngram_context context; /* The n-gram, as the next word's context. */
    float log_probability;
    int matters; /* Whether it can change the next word's score. */
} match;

static inline match of_entry(const trf_ngram_model *model, size_t n, int32_t slot) {
    const trf_ngram_entry *entry = model->tables[n].entries + slot;
    const uint8_t *is_context = model->is_context[n];
    return (match){{slot, entry->backoff},
                   entry->log_probability,
                   !is_context || entry->backoff != 0 || is_context[slot]};
}

static inline match find(const trf_ngram_model *model, size_t n, int32_t context, int32_t word) {
    const match none = {{-1, 0}, 0, 0};
    if (!model->packed) {
        const int32_t slot = trf_ngram_find(model->tables + n, context, word);
        return slot < 0 ? none : of_entry(model, n, slot);
    }
    const float *levels = model->packed[n].levels;
    uint32_t codes;
    const int32_t slot = context < 0 ? -1 : trf_packed_find(model->packed + n, context, word, &codes);
    if (slot < 0) return none;
    return (match){{slot, levels[TRF_PACKED_CODES + (codes >> 8)]}, levels[codes & 255], codes > 255};
}

float trf_ngram_step(const trf_ngram_model *model, trf_ngram_context *state, size_t *length,
                     int32_t word, int *matched) {
    const size_t known = *length;
    /* Without this, a wrong guess at one order's outcome would hold up the fetch for the next. */
    for (size_t n = 1; n <= known && !model->packed; n++) {
        const trf_ngram_table *table = model->tables + n;
        __builtin_prefetch(table->entries + trf_ngram_slot(table, state[n - 1].slot, word));
    }
    match found = of_entry(model, 0, word);
    float score = found.log_probability;
    size_t kept = 0, longest = 1;
    for (size_t n = 1; n < model->order; n++) {
        const trf_ngram_context context = n <= known ? state[n - 1] : found.context;
        state[n - 1] = found.context;
        kept = found.matters ? n : kept;
        if (n > known) break;
        found = find(model, n, context.slot, word);
        score = found.context.slot < 0 ? score + context.backoff : found.log_probability;
        longest = found.context.slot < 0 ? longest : n + 1;
    }
    *length = kept;
    *matched = (int)longest;
    return score;
}

trf_status trf_ngram_walk(const trf_ngram_model *model, const int32_t *words, const int64_t *offsets,
                          size_t sentences, int begin, float *scores, uint8_t *matched) {
    const int32_t end = trf_ngram_end(model->tables);
    trf_ngram_context state[TRF_NGRAM_MAX_ORDER];
    for (size_t i = 0; i < sentences; i++) {
        size_t length = 0;
        int longest;
        if (offsets[i + 1] < offsets[i] || offsets[i + 1] > offsets[sentences]) return TRF_INVALID;
        if (begin) trf_ngram_step(model, state, &length, end + 1, &longest);
        for (int64_t at = offsets[i]; at <= offsets[i + 1]; at++) {
            const int32_t word = at < offsets[i + 1] ? words[at] : end;
            if ((uint32_t)word > (uint32_t)end) return TRF_INVALID;
            *scores++ = trf_ngram_step(model, state, &length, word, &longest);
            if (matched) *matched++ = (uint8_t)longest;
        }
    }
    return TRF_OK;
}
