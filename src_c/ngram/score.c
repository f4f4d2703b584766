#include "ngram/score.h"

#include "core/memory.h"

enum { BATCH_TOKENS = 512, STACK_TOKENS = 2 * BATCH_TOKENS };

/* A token whose context the model holds, so that a longer n-gram may match. */
typedef struct {
    int32_t token, context, slot;
    float backoff;
} query;

typedef struct {
    int32_t *tokens; /* Words and sentence ends. */
    query *queries;
    trf_ngram_entry *entries; /* What each query's slot holds. */
    size_t token_count, query_count;
    float *scores;
    uint8_t *matched;
} batch;

static trf_status add_sentence(batch *self, const trf_ngram_table *unigrams, const int32_t *words,
                               size_t length, int begin) {
    const int32_t end = trf_ngram_end(unigrams);
    int32_t previous = end + 1;
    size_t token = self->token_count, queries = self->query_count;
    for (size_t i = 0; i <= length; i++, token++) {
        int32_t word = i < length ? words[i] : end;
        if ((uint32_t)word > (uint32_t)end) return TRF_INVALID;
        self->tokens[token] = word;
        self->scores[token] = unigrams->entries[word].log_probability;
        self->queries[queries] =
            (query){(int32_t)token, previous, 0, unigrams->entries[previous].backoff};
        queries += i || begin;
        previous = word;
    }
    self->token_count = token;
    self->query_count = queries;
    return TRF_OK;
}

/* Answer the queries from one order's table. Each match is the next token's context. */
static void raise_order(batch *self, trf_ngram_table table, uint8_t order, int32_t end) {
    query *queries = self->queries;
    trf_ngram_entry *entries = self->entries;
    const int32_t *tokens = self->tokens;
    float *scores = self->scores;
    uint8_t *matched = self->matched;
    size_t count = self->query_count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        size_t slot = trf_ngram_slot(&table, queries[i].context, tokens[queries[i].token]);
        queries[i].slot = (int32_t)slot;
        __builtin_prefetch(&table.entries[slot]);
    }
    /* In a loop of their own, where nothing waits for them, many misses are served at once. */
    for (size_t i = 0; i < count; i++) entries[i] = table.entries[queries[i].slot];
    for (size_t i = 0; i < count; i++) {
        query asked = queries[i];
        int32_t word = tokens[asked.token];
        int found = (entries[i].context == asked.context) & (entries[i].word == word);
        float choices[2] = {scores[asked.token] + asked.backoff, entries[i].log_probability};
        scores[asked.token] = choices[found];
        if (matched && found) matched[asked.token] = order;
        queries[kept] = (query){asked.token + 1, asked.slot, 0, entries[i].backoff};
        kept += found & (word != end);
    }
    self->query_count = kept;
}

static void finish(batch *self, const trf_ngram_table *tables, size_t order) {
    if (self->matched) memset(self->matched, 1, self->token_count);
    for (size_t n = 1; n < order && self->query_count; n++)
        raise_order(self, tables[n], (uint8_t)(n + 1), trf_ngram_end(tables));
    self->scores += self->token_count;
    if (self->matched) self->matched += self->token_count;
    self->token_count = self->query_count = 0;
}

trf_status trf_ngram_score(const trf_ngram_table *tables, size_t order, const int32_t *words,
                           const int64_t *offsets, size_t sentences, int begin, float *scores,
                           uint8_t *matched) {
    int64_t longest = 0;
    for (size_t i = 0; i < sentences; i++) {
        int64_t length = offsets[i + 1] - offsets[i];
        if (length < 0 || length > INT32_MAX - BATCH_TOKENS) return TRF_INVALID;
        longest = length > longest ? length : longest;
    }
    size_t room = (size_t)longest + BATCH_TOKENS;
    /* For one sentence, allocating would take as long as scoring. */
    int32_t tokens[STACK_TOKENS];
    query queries[STACK_TOKENS];
    trf_ngram_entry entries[STACK_TOKENS];
    const int fits = room <= STACK_TOKENS;
    batch self = {.tokens = fits ? tokens : trf_memory_zeros(room, sizeof *tokens),
                  .queries = fits ? queries : trf_memory_zeros(room, sizeof *queries),
                  .entries = fits ? entries : trf_memory_zeros(room, sizeof *entries),
                  .scores = scores,
                  .matched = matched};
    trf_status status = self.tokens && self.queries && self.entries ? TRF_OK : TRF_NO_MEMORY;
    for (size_t i = 0; i < sentences && status == TRF_OK; i++) {
        size_t length = (size_t)(offsets[i + 1] - offsets[i]);
        status = add_sentence(&self, tables, words + offsets[i], length, begin);
        if (self.token_count >= BATCH_TOKENS || i + 1 == sentences) finish(&self, tables, order);
    }
    if (fits) return status;
    free(self.tokens);
    free(self.queries);
    free(self.entries);
    return status;
}
