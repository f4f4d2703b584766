#include "ngram/packed.h"

#define GOLDEN_INVERSE 0xF1DE83E19937733Du
_Static_assert(TRF_GOLDEN * GOLDEN_INVERSE == 1, "the two multipliers must cancel");

void trf_packed_scramble_all(uint64_t *keys, size_t count, int bits, int undo) {
    for (size_t i = 0; i < count; i++)
        keys[i] = trf_packed_scramble(keys[i], bits, undo ? GOLDEN_INVERSE : TRF_GOLDEN);
}

void trf_packed_write(const uint64_t *values, size_t count, int bits, uint8_t *records) {
    for (uint64_t i = 0, bit = 0, bytes; i < count; i++, bit += bits) {
        memcpy(&bytes, records + bit / 8, 8);
        bytes |= values[i] << bit % 8;
        memcpy(records + bit / 8, &bytes, 8);
    }
}

void trf_packed_read(const trf_packed *table, uint64_t *values) {
    for (uint64_t slot = 0; slot < table->count; slot++) values[slot] = trf_packed_record(table, slot);
}
