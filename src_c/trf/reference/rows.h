/* The rows that a block's nodes own, added to each position's scores: first the contexts' rows of
 * groups, for the classes, and then the groups' rows of words, for the words of one class.
 *
 * Rows differ in length, and a loop over each would end in a wrong branch. So they are cut into
 * segments of a vector's size, which are copied end to end, and one long loop adds the entries.
 * A position's terms are added in the same order in any block.
 */
#ifndef TRF_ROWS_H
#define TRF_ROWS_H

#include "trf/reference/contexts.h"

enum { SEGMENT = 16, SEGMENTS_AT_ONCE = 64 };

typedef struct {
    int32_t *starts, *lefts, *cells; /* `lefts` counts to the end of the row. */
    int count, fetched;
} segments;

/* One of the two softmaxes, for each position of a block. */
typedef struct {
    int32_t firsts[BLOCK], sizes[BLOCK]; /* Its symbols are a range. */
    int32_t offsets[BLOCK + 1];          /* Where its scores begin. */
    float *scores;
    segments rows;
} softmaxes;

/* One level of the tree, below the contexts. */
typedef struct {
    const int32_t *starts; /* Of the rows, by their owners. */
    const void *symbols;
    const float *weights;
    int32_t size;
} level;

TRF_INLINE level level_of(const trf_reference *q, const int number) {
    const trf_field *f = q->field;
    const int32_t groups = (int32_t)(f->first_word - f->first_group);
    if (number == GROUPS) return (level){f->group_starts, f->group_classes, f->proposal, groups};
    return (level){f->word_starts, f->words, f->weights + f->first_word, q->word_count};
}

TRF_INLINE int has_level(const trf_reference *q, int placement, const int number) {
    return q->places[placement].listed != TRF_IN_BASE &&
           q->places[placement].first[number] < q->places[placement].last[number];
}

TRF_INLINE void append(segments *to, trf_ivec chosen, trf_ivec starts, trf_ivec lefts,
                       trf_ivec cells) {
    const unsigned bits = trf_bits_of(chosen);
    trf_store_ints(to->starts + to->count, trf_pack(starts, bits));
    trf_store_ints(to->lefts + to->count, trf_pack(lefts, bits));
    trf_store_ints(to->cells + to->count, trf_pack(cells, bits));
    to->count += __builtin_popcount(bits);
}

/* List the rows of a level. One that has every symbol needs no search, and its start is left in
 * `nodes`. Such rows of groups go to `whole`, and are added as vectors. */
TRF_INLINE trf_status list_rows(const trf_reference *q, block *restrict b, const int number,
                                softmaxes *to, segments *whole) {
    const int32_t *owners = level_of(q, number).starts;
    segments rows = to->rows, wholes = number == GROUPS ? *whole : rows;
    rows.count = rows.fetched = wholes.count = wholes.fetched = 0;
    for (int k = 0; k < q->field->layout.placement_count; k++) {
        const int32_t first = q->places[k].first[number], last = q->places[k].last[number];
        for (int t = 0, cell = k * BLOCK; t < b->count; t += TRF_LANES, cell += TRF_LANES) {
            if (!has_level(q, k, number)) {
                trf_store_ints(b->nodes[number] + cell, (trf_ivec){0} - 1);
                continue;
            }
            const trf_ivec nodes = trf_load_ints(b->nodes[number - 1] + cell),
                           is_found = nodes >= 0;
            const trf_ivec starts = trf_gather(owners, nodes), ends = trf_gather(owners + 1, nodes);
            const trf_ivec sizes = (trf_ivec)((trf_uvec)ends - (trf_uvec)starts),
                           most = trf_load_ints(to->sizes + t);
            if (trf_bits_of(is_found &
                            ((starts < first) | (ends < starts) | (ends > last) | (sizes > most))))
                return TRF_INVALID;
            /* A class's only word needs no score. */
            const trf_ivec is_whole =
                is_found & (sizes == most) & (number == GROUPS ? is_found : most == 1);
            trf_store_ints(b->nodes[number] + cell, starts | ~is_whole);
            append(&rows, (sizes > 0) & ~is_whole, starts, sizes, cell + trf_lane_numbers());
            if (number == GROUPS)
                append(&wholes, is_whole, starts, sizes, cell + trf_lane_numbers());
        }
    }
    for (int i = 0, some; i < rows.count; i += some) {
        some = rows.count - i < TRF_LANES ? rows.count - i : TRF_LANES;
        const trf_ivec is_listed = trf_lane_numbers() < some;
        const trf_ivec lefts = (trf_load_ints(rows.lefts + i) & is_listed) - SEGMENT;
        append(&rows, lefts > 0, (trf_ivec)((trf_uvec)trf_load_ints(rows.starts + i) + SEGMENT),
               lefts, trf_load_ints(rows.cells + i));
    }
    to->rows = rows;
    if (number == GROUPS) *whole = wholes;
    return TRF_OK;
}

/* Fetch the next segments. Memory serves only so many at once, so they are asked for between sums.
 */
TRF_INLINE void fetch_segments(const level *from, const int number, segments *rows, int count) {
    const int last = rows->count - rows->fetched < count ? rows->count : rows->fetched + count;
    for (int i = rows->fetched; i < last; i++)
        for (int32_t at = rows->starts[i], end = 0; end < 2; end++, at += SEGMENT - 1) {
            trf_fetch_item(from->weights, at);
            trf_fetch(
                (const void *)((uintptr_t)from->symbols + (size_t)at * (number == GROUPS ? 2 : 4)));
        }
    rows->fetched = last;
}

/* A segment's symbols and weights, and whatever follows them. */
TRF_INLINE void read_segment(const level *from, const int number, int32_t start, trf_ivec *symbols,
                             float *weights) {
    const size_t width = number == GROUPS ? sizeof(uint16_t) : sizeof(int32_t);
    const void *listed = (const char *)from->symbols + start * width;
    const float *weighed = from->weights + start;
    int32_t last_symbols[SEGMENT];
    float last_weights[SEGMENT];
    if (__builtin_expect(from->size - start < SEGMENT, 0)) { /* The arrays end within it. */
        listed = memcpy(memset(last_symbols, 0, sizeof last_symbols), listed,
                        (from->size - start) * width);
        weighed = memcpy(memset(last_weights, 0, sizeof last_weights), weighed,
                         (from->size - start) * sizeof(float));
    }
    for (int i = 0; i < SEGMENT; i += TRF_LANES) {
        symbols[i / TRF_LANES] = number == GROUPS ? trf_load_shorts((const uint16_t *)listed + i)
                                                  : trf_load_ints((const int32_t *)listed + i);
        trf_store(weights + i, trf_load(weighed + i));
    }
}

/* If the segment has the position's own symbol, note that node. */
TRF_INLINE void search_segment(block *restrict b, const int number, const trf_ivec *symbols,
                               int32_t start, int size, unsigned cell) {
    const int32_t wanted = (number == GROUPS ? b->classes : b->words)[0][cell % BLOCK];
    unsigned bits = 1u << SEGMENT;
    for (int i = 0; i < SEGMENT; i += TRF_LANES)
        bits |= trf_lanes_holding(symbols[i / TRF_LANES], wanted) << i;
    const int32_t at = __builtin_ctz(bits), node = (start + at) | -(at >= size),
                  known = b->nodes[number][cell];
    b->nodes[number][cell] = node > known ? node : known;
}

/* Find the groups of classes that were not known when the rows were added. */
static void search_rows(const trf_reference *q, block *restrict b, const segments *rows) {
    const level from = level_of(q, GROUPS);
    for (int i = 0; i < rows->count; i++) {
        trf_ivec symbols[SEGMENT / TRF_LANES];
        float unused[SEGMENT];
        read_segment(&from, GROUPS, rows->starts[i], symbols, unused);
        search_segment(b, GROUPS, symbols, rows->starts[i],
                       rows->lefts[i] < SEGMENT ? rows->lefts[i] : SEGMENT, rows->cells[i]);
    }
}

/* Fetch the next whole row of groups, into the second-level cache: a block's would fill the first.
 */
TRF_INLINE void fetch_whole(const level *from, segments *rows) {
    if (rows->fetched == rows->count) return;
    const float *row = from->weights + rows->starts[rows->fetched];
    const int size = rows->lefts[rows->fetched++];
    for (int i = 0; i < size; i += 16) __builtin_prefetch(row + i, 0, 2);
    __builtin_prefetch(row + size - 1, 0, 2);
}

/* Start the scores from the listed rows, and find each position's own node if `searches`. Rows of
 * groups are fetched meanwhile: beside groups, this block's whole ones, and else the next's
 * segments. */
TRF_INLINE trf_status add_rows(const trf_reference *q, block *restrict b, const int number,
                               const int searches, const softmaxes *to, segments ahead) {
    const level from = level_of(q, number), groups = level_of(q, GROUPS);
    const segments rows = to->rows;
    int32_t places[(SEGMENTS_AT_ONCE + 1) * SEGMENT];
    float weights[(SEGMENTS_AT_ONCE + 1) * SEGMENT], *restrict scores = to->scores;
    memset(scores, 0, to->offsets[b->count] * sizeof *scores);
    for (int i = 0; i < rows.count;) {
        const int last = rows.count - i < SEGMENTS_AT_ONCE ? rows.count : i + SEGMENTS_AT_ONCE;
        int count = 0;
        for (; i < last; i++) {
            const unsigned cell = rows.cells[i], t = cell % BLOCK;
            const int size = rows.lefts[i] < SEGMENT ? rows.lefts[i] : SEGMENT;
            trf_ivec symbols[SEGMENT / TRF_LANES];
            read_segment(&from, number, rows.starts[i], symbols, weights + count);
            if (searches) search_segment(b, number, symbols, rows.starts[i], size, cell);
            const uint32_t shift = to->offsets[t] - (number == GROUPS ? 0 : to->firsts[t]);
            for (int v = 0; v < SEGMENT / TRF_LANES; v++)
                trf_store_ints(places + count + v * TRF_LANES,
                               (trf_ivec)((trf_uvec)symbols[v] + shift));
            count += size;
            if (number == WORDS) fetch_segments(&groups, GROUPS, &ahead, 1);
        }
        memset(places + count, 0, SEGMENT * sizeof *places);
        memset(weights + count, 0, SEGMENT * sizeof *weights);
        trf_ivec is_outside = {0};
        for (int j = 0; j < count; j += TRF_LANES)
            is_outside |= (trf_uvec)trf_load_ints(places + j) >= (uint32_t)to->offsets[b->count];
        if (trf_bits_of(is_outside)) return TRF_INVALID;
        for (int j = 0; j < count; j += 8) {
#pragma GCC unroll 8
            for (int n = 0; n < 8; n++) scores[places[j + n]] += weights[j + n];
            if (number == GROUPS && j & 8) fetch_whole(&groups, &ahead);
        }
    }
    if (number == WORDS) fetch_segments(&groups, GROUPS, &ahead, ahead.count);
    while (number == GROUPS && ahead.fetched < ahead.count) fetch_whole(&groups, &ahead);
    return TRF_OK;
}

#endif
