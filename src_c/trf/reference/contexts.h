/* A block of positions, and the search for their contexts.
 *
 * Whether a feature is there cannot be predicted, so nothing branches on it: each loop takes one
 * placement across the block, and -1 stands for a node that the tree lacks. Each step fetches what
 * the next will read. A cell is a placement at a position, and is numbered placement · BLOCK +
 * position.
 */
#ifndef TRF_CONTEXTS_H
#define TRF_CONTEXTS_H

#include "trf/reference.h"
#include "trf/reference/lanes.h"

enum { BLOCK = 32, CELLS = TRF_MAX_PLACEMENTS * BLOCK };
enum { CONTEXTS, GROUPS, WORDS }; /* The tree's levels. */

/* The positions to work on: symbols[places[i]], behind which all can be read back to symbols[0]. */
typedef struct {
    const int32_t *symbols, *places;
    int count;
} text;

typedef struct {
    int32_t words[TRF_MAX_REACH + 1][BLOCK], classes[TRF_MAX_REACH + 1][BLOCK]; /* By distance. */
    int32_t depths[BLOCK];   /* -1 past the block's last position. */
    int32_t nodes[3][CELLS]; /* On the way to each position's word. */
    int32_t homes[CELLS];    /* Where a context is sought, in its list or among the buckets. */
    uint64_t keys[CELLS];
    int32_t overflowed[CELLS + 1]; /* The cells whose search goes on to the next bucket. */
    int overflowed_count, count;
    const int32_t *places;
} block;

/* Take the positions from number `first` on. `places` can be read two blocks past the last. */
static void read_symbols(const trf_layout *layout, const text *from, int first, block *restrict b) {
    b->places = from->places + first;
    b->count = from->count - first < BLOCK ? from->count - first : BLOCK;
    const int reach = layout->placements[layout->placement_count - 1].reach;
    for (int t = 0; t < b->count; t++) trf_fetch(from->symbols + b->places[BLOCK + t] - 1);
    for (int t = 0; t < b->count; t += TRF_LANES) {
        const trf_ivec places = trf_load_ints(b->places + t);
        trf_ivec is_open = trf_lane_numbers() < b->count - t, depths = ~is_open;
        for (int distance = 0; distance <= reach + !reach; distance++) {
            const trf_ivec words = trf_gather(from->symbols, places - distance);
            trf_store_ints(b->words[distance] + t, words);
            trf_store_ints(b->classes[distance] + t, trf_gather(layout->class_of, words));
            if (!distance) continue;
            is_open &= places >= distance;
            depths -= is_open;
            is_open &= words != trf_end(layout);
        }
        trf_store_ints(b->depths + t, depths);
    }
}

TRF_INLINE const int32_t *symbols_of(const block *b, const trf_placement *placement, int slot) {
    return (placement->is_word[slot] ? b->words : b->classes)[placement->distance[slot]];
}

static void ask_contexts(const trf_reference *q, block *restrict b) {
    const trf_layout *layout = &q->field->layout;
    const trf_index index = q->field->contexts;
    const int count = b->count;
    for (int k = 0; k < layout->placement_count; k++) {
        const trf_placement *placement = layout->placements + k;
        int32_t *homes = b->homes + k * BLOCK;
        if (q->places[k].listed >= 0) {
            const int32_t *list = q->listed + q->places[k].listed;
            for (int t = 0; t < count; t += TRF_LANES) {
                trf_ivec home = {0};
                for (int slot = 0; slot < placement->slots; slot++)
                    home = home * (placement->is_word[slot] ? layout->words : layout->classes) +
                           trf_load_ints(symbols_of(b, placement, slot) + t);
                trf_store_ints(homes + t, home);
            }
            for (int t = 0; t < count; t++) trf_fetch(list + homes[t]);
        } else if (q->places[k].listed == TRF_HASHED) {
            uint64_t keys[BLOCK];
            for (int t = 0; t < BLOCK; t++) keys[t] = trf_term(TRF_TABLE_TERM, placement->table);
            for (int slot = 0; slot < placement->slots; slot++) {
                const uint32_t *symbols = (const uint32_t *)symbols_of(b, placement, slot);
                const uint64_t multiplier = trf_term(slot, 0);
                for (int t = 0; t < BLOCK; t++) keys[t] += (symbols[t] + 1) * multiplier;
            }
            for (int t = 0; t < BLOCK; t++)
                homes[t] = trf_index_place(&index, b->keys[k * BLOCK + t] = keys[t]);
            for (int t = 0; t < count; t++) trf_fetch(index.buckets + homes[t]);
        }
    }
}

static void find_contexts(const trf_reference *q, block *restrict b) {
    const trf_index_bucket *buckets = q->field->contexts.buckets;
    const int32_t *starts = q->field->group_starts, count = b->count;
    int waiting = 0;
    for (int k = 0; k < q->field->layout.placement_count; k++) {
        const int64_t listed = q->places[k].listed;
        int32_t *contexts = b->nodes[CONTEXTS];
        if (listed >= 0) {
            const int32_t *list = q->listed + listed;
            for (int cell = k * BLOCK; cell < k * BLOCK + count; cell++)
                trf_fetch_item(starts, contexts[cell] = list[b->homes[cell]]);
        } else if (listed == TRF_HASHED) {
            for (int cell = k * BLOCK; cell < k * BLOCK + count; cell++) {
                const trf_index_bucket *bucket = buckets + b->homes[cell];
                const uint32_t number = trf_bucket_number(bucket, b->keys[cell]);
                trf_fetch_item(starts, contexts[cell] = (int32_t)(number - 1));
                b->overflowed[waiting] = cell;
                waiting += trf_bucket_passes_on(bucket, number);
            }
        }
    }
    for (int i = 0; i < waiting; i++) trf_fetch(buckets + b->homes[b->overflowed[i]] + 1);
    b->overflowed_count = waiting;
}

/* End the few longer searches. Then drop each context that would start before its sentence, or that
 * is another shape's, as only a forged file's can be. */
static void settle_contexts(const trf_reference *q, block *restrict b) {
    const trf_field *field = q->field;
    int32_t *contexts = b->nodes[CONTEXTS];
    for (int i = 0; i < b->overflowed_count; i++) {
        const int cell = b->overflowed[i];
        trf_fetch_item(field->group_starts,
                       contexts[cell] = trf_index_find(&field->contexts, b->keys[cell]));
    }
    for (int k = 0; k < field->layout.placement_count; k++) {
        const int32_t first = q->places[k].first[CONTEXTS], last = q->places[k].last[CONTEXTS];
        for (int t = 0; t < b->count && q->places[k].listed != TRF_IN_BASE; t += TRF_LANES) {
            const trf_ivec found = trf_load_ints(contexts + k * BLOCK + t);
            const trf_ivec fits = trf_load_ints(b->depths + t) >= field->layout.placements[k].reach;
            trf_store_ints(contexts + k * BLOCK + t,
                           found | ~(fits & (found >= first) & (found < last)));
        }
    }
}

#endif
