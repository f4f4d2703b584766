#include "sentences/spelling.h"

#include <math.h>

#include "core/memory.h"

enum { ORDER = 4, MAX_WORDS = 30000 }; /* More words would cost time, and teach little. */
static const float DISCOUNT = 0.8f;

/* The last bytes after one more. A NUL becomes 0xFF, which UTF-8 never has. */
static inline uint32_t extended(uint32_t recent, const char *word, size_t at, size_t length) {
    return recent << 8 | (at == length ? ' ' : word[at] ? (unsigned char)word[at] : 0xFF);
}

static inline uint32_t last(uint32_t recent, size_t n) { return recent & ~0u >> 8 * (ORDER - n); }

/* The entry of these bytes, or the empty slot where it would go. */
static inline trf_spelling_entry *find(const trf_spelling *self, uint32_t bytes) {
    size_t at = trf_hash_slot(bytes * TRF_GOLDEN, self->slots);
    while (self->entries[at].bytes && self->entries[at].bytes != bytes)
        at = (at + 1) & (self->slots - 1);
    return self->entries + at;
}

static inline trf_spelling_entry *add(trf_spelling *self, uint32_t bytes) {
    trf_spelling_entry *entry = find(self, bytes);
    self->used += !entry->bytes;
    entry->bytes = bytes;
    return entry;
}

static trf_status grow(trf_spelling *self) {
    const trf_spelling old = *self;
    const size_t slots = old.slots ? 4 * old.slots : 1024;
    trf_spelling_entry *entries = calloc(slots, sizeof *entries);
    if (!entries) return TRF_NO_MEMORY;
    self->entries = entries, self->slots = slots;
    for (size_t i = 0; i < old.slots; i++)
        if (old.entries[i].bytes) *find(self, old.entries[i].bytes) = old.entries[i];
    free(old.entries);
    return TRF_OK;
}

static trf_status learn_word(trf_spelling *self, const char *word, size_t length) {
    uint32_t recent = ' ';
    for (size_t at = 0; at <= length; at++) {
        if (2 * (self->used + 2 * ORDER) > self->slots) TRF_TRY(grow(self));
        recent = extended(recent, word, at, length);
        /* A shorter n-gram counts the distinct longer ones that end in it. */
        for (size_t n = at + 2 < ORDER ? at + 2 : ORDER; n > 0; n--) {
            trf_spelling_entry *context = n > 1 ? add(self, last(recent, n) >> 8) : &self->root;
            context->total++;
            if (add(self, last(recent, n))->count++ > 0) break;
            context->kinds++;
        }
    }
    return TRF_OK;
}

trf_status trf_spelling_learn(trf_spelling *self, const trf_lexicon *words) {
    TRF_TRY(grow(self));
    for (size_t number = 0, length; number < words->count; number++) {
        const char *word = trf_lexicon_text(words, (int32_t)number, &length);
        if (trf_hash_slot(trf_hash_bytes(word, length), words->count) < MAX_WORDS)
            TRF_TRY(learn_word(self, word, length));
    }
    return TRF_OK;
}

double trf_spelling_score(const trf_spelling *self, const char *word, size_t length) {
    const trf_spelling_entry *contexts[ORDER + 1] = {&self->root, find(self, ' ')};
    uint32_t recent = ' ';
    double product = 1, logarithm = 0;
    for (size_t at = 0, known = 2; at <= length; at++) {
        recent = extended(recent, word, at, length);
        const trf_spelling_entry *context = contexts[0];
        float p = 1.0f / 256;
        size_t n = 1;
        for (; n <= known && context->total > 0; n++) {
            const trf_spelling_entry *entry = find(self, last(recent, n)), *longer = contexts[n];
            const float own = entry->count > 0 ? entry->count - DISCOUNT : 0;
            p = (own + DISCOUNT * context->kinds * p) * (1 / context->total);
            contexts[n] = entry, context = longer;
        }
        known = n < ORDER ? n : ORDER;
        if ((product *= p) < 1e-250) logarithm += log(product), product = 1;
    }
    return logarithm + log(product);
}
