#include "sentences/short_words.h"

#include "core/memory.h"

trf_status trf_short_words_build(trf_short_words *index, const trf_lexicon *lexicon) {
    index->size = lexicon->count * 2 / 3 + 1; /* About one word in 60 then finds no room. */
    if (!(index->buckets = trf_memory_zeros(index->size, sizeof *index->buckets))) return TRF_NO_MEMORY;
    for (size_t number = 0, length; number < lexicon->count; number++) {
        const char *word = trf_lexicon_text(lexicon, (int32_t)number, &length);
        char padded[TRF_SHORT_WORD_READ] = {0};
        if (!length || length > TRF_SHORT_WORD) continue;
        if (trf_short_length(memcpy(padded, word, length)) < length) continue;
        const trf_short_key key = trf_short_key_of(padded, length);
        trf_short_bucket *bucket = trf_short_bucket_of(index, key);
        int i = 0;
        while (i < TRF_SHORT_WORDS_PER_BUCKET && bucket->numbers[i]) i++;
        if (i == TRF_SHORT_WORDS_PER_BUCKET) continue;
        for (int k = 0; k < 3; k++) bucket->parts[k][i] = key[k];
        bucket->numbers[i] = (uint32_t)number + 1;
    }
    return TRF_OK;
}
