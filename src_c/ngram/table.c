#include "ngram/table.h"

#include "core/memory.h"

/* Buckets average three keys; only keys chosen against the hash come near this. */
enum { LARGEST_BUCKET = 32, AHEAD = 16 };

typedef struct {
    uint64_t *hashes; /* [count], bucket by bucket. */
    uint32_t *starts; /* [buckets + 2] */
    uint64_t *taken;  /* One bit for each slot. */
    size_t slots, buckets;
} builder;

static void sort_into_buckets(builder *self, const trf_ngram_entry *ngrams, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = trf_ngram_hash(ngrams[i].context, ngrams[i].word);
        self->starts[trf_hash_slot(hash, self->buckets) + 2]++;
    }
    for (size_t bucket = 0; bucket < self->buckets; bucket++)
        self->starts[bucket + 2] += self->starts[bucket + 1];
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = trf_ngram_hash(ngrams[i].context, ngrams[i].word);
        self->hashes[self->starts[trf_hash_slot(hash, self->buckets) + 1]++] = hash;
    }
}

static inline uint64_t is_taken(const builder *self, size_t slot) {
    return self->taken[slot / 64] >> slot % 64 & 1;
}

static inline void toggle(builder *self, size_t slot) {
    self->taken[slot / 64] ^= (uint64_t)1 << slot % 64;
}

/* Take the slots that this pilot gives, if all are free and distinct. */
static inline int claim(builder *self, const uint64_t *hashes, size_t size, uint16_t pilot) {
    uint64_t clash = 0;
    for (size_t i = 0; i < size; i++)
        clash |= is_taken(self, trf_ngram_displace(hashes[i], pilot, self->slots));
    if (clash) return 0;
    for (size_t i = 0; i < size; i++) {
        size_t slot = trf_ngram_displace(hashes[i], pilot, self->slots);
        if (is_taken(self, slot)) {
            while (i--) toggle(self, trf_ngram_displace(hashes[i], pilot, self->slots));
            return 0;
        }
        toggle(self, slot);
    }
    return 1;
}

/* The largest buckets go first, while there is most room. */
static trf_status choose_pilots(builder *self, uint16_t *pilots) {
    size_t largest = 0;
    for (size_t bucket = 0; bucket < self->buckets; bucket++) {
        size_t size = self->starts[bucket + 1] - self->starts[bucket];
        largest = size > largest ? size : largest;
        pilots[bucket] = 0;
    }
    if (largest > LARGEST_BUCKET) return TRF_INVALID;
    for (size_t size = largest; size; size--) {
        for (size_t bucket = 0; bucket < self->buckets; bucket++) {
            if (self->starts[bucket + 1] - self->starts[bucket] != size) continue;
            uint16_t pilot = 0;
            while (!claim(self, self->hashes + self->starts[bucket], size, pilot))
                if (!++pilot) return TRF_INVALID;
            pilots[bucket] = pilot;
        }
    }
    return TRF_OK;
}

trf_status trf_ngram_build(const trf_ngram_entry *ngrams, size_t count, trf_ngram_entry *entries,
                           size_t slots, uint16_t *pilots, size_t buckets, int32_t *places) {
    if (slots > INT32_MAX) return TRF_TOO_LARGE;
    builder self = {trf_memory_zeros(count, sizeof *self.hashes),
                    trf_memory_zeros(buckets + 2, sizeof *self.starts),
                    trf_memory_zeros(slots / 64 + 1, sizeof *self.taken), slots, buckets};
    trf_status status = TRF_NO_MEMORY;
    if (self.hashes && self.starts && self.taken) {
        sort_into_buckets(&self, ngrams, count);
        status = choose_pilots(&self, pilots);
    }
    free(self.hashes);
    free(self.starts);
    free(self.taken);
    TRF_TRY(status);

    const trf_ngram_table table = {entries, pilots, slots, buckets};
    for (size_t slot = 0; slot < slots; slot++) entries[slot] = (trf_ngram_entry){-1, -1, 0, 0};
    for (size_t i = 0; i < count; i++)
        places[i] = (int32_t)trf_ngram_slot(&table, ngrams[i].context, ngrams[i].word);
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(&entries[places[i + AHEAD]], 1);
        entries[places[i]] = ngrams[i];
    }
    return TRF_OK;
}

void trf_ngram_locate(const trf_ngram_table *tables, const int32_t *rows, size_t count,
                      size_t length, size_t stride, int32_t *slots) {
    for (size_t i = 0; i < count; i++) slots[i] = rows[i * stride];
    for (size_t n = 1; n < length; n++)
        for (size_t i = 0; i < count; i++)
            slots[i] = trf_ngram_find(&tables[n], slots[i], rows[i * stride + n]);
}
