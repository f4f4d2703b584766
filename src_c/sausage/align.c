/* Hypotheses join the sausage one at a time, best first, each by the cheapest edit:
 *
 *   cost[s][i] = min(cost[s-1][i-1] + SUBSTITUTE · (hypotheses with another word in bin s)
 *                                   + GAP · (those with none),
 *                    cost[s-1][i]   + GAP · (hypotheses with a word in bin s),
 *                    cost[s][i-1]   + GAP · hypotheses)              -- word i opens a new bin
 *
 * Were a match with any one hypothesis free, a long list would scatter its common words.
 * New bins shift the later ones, so a bin keeps the number it was opened with until its list
 * is done, and `order` gives the present sequence.
 */
#include "sausage/align.h"

#include "core/memory.h"

enum { GAP = 3, SUBSTITUTE = 4 }; /* Two gaps cost more than one substitution. */
enum { JOIN, SKIP, OPEN };
enum { STEPS_BETWEEN_POLLS = 1 << 22 };

typedef struct {
    int32_t word, count, next; /* The next rival in the same bin, or -1. */
} rival;

typedef struct {
    int32_t first_rival, rival_count, filled, place;
} bin;

typedef struct {
    bin *bins;
    rival *rivals;
    int32_t *order; /* [bin_count] */
    int64_t *costs; /* Two rows of the recurrence. */
    uint8_t *moves; /* [bin_count + 1][length + 1] */
    size_t bin_count, rival_count;
    size_t bin_capacity, rival_capacity, order_capacity, cost_capacity, move_capacity;
    size_t steps; /* Since `should_stop` was last asked. */
    int (*should_stop)(void);
} sausage;

static rival *find(const sausage *s, int32_t number, int32_t word) {
    for (int32_t at = s->bins[number].first_rival; at >= 0; at = s->rivals[at].next)
        if (s->rivals[at].word == word) return s->rivals + at;
    return NULL;
}

static trf_status make_room(sausage *s, size_t length) {
    if (s->rival_count + length > INT32_MAX / SUBSTITUTE) return TRF_TOO_LARGE;
    TRF_TRY(TRF_RESERVE(s->bins, s->bin_capacity, s->bin_count + length));
    TRF_TRY(TRF_RESERVE(s->order, s->order_capacity, s->bin_count + length));
    TRF_TRY(TRF_RESERVE(s->rivals, s->rival_capacity, s->rival_count + length));
    TRF_TRY(TRF_RESERVE(s->costs, s->cost_capacity, 2 * (length + 1)));
    return TRF_RESERVE(s->moves, s->move_capacity, (s->bin_count + 1) * (length + 1));
}

static trf_status find_moves(sausage *s, const int32_t *words, size_t length, int64_t earlier) {
    const int64_t open = GAP * earlier;
    int64_t *above = s->costs, *row = s->costs + length + 1;
    for (size_t i = 0; i <= length; i++) above[i] = open * (int64_t)i, s->moves[i] = OPEN;
    for (size_t at = 0; at < s->bin_count; at++) {
        const int32_t number = s->order[at], filled = s->bins[number].filled, skip = GAP * filled;
        uint8_t *moves = s->moves + (at + 1) * (length + 1);
        row[0] = above[0] + skip, moves[0] = SKIP;
        for (size_t i = 1; i <= length; i++) {
            const rival *same = find(s, number, words[i - 1]);
            row[i] = above[i - 1] + open - skip + SUBSTITUTE * (filled - (same ? same->count : 0));
            moves[i] = JOIN;
            if (above[i] + skip < row[i]) row[i] = above[i] + skip, moves[i] = SKIP;
            if (row[i - 1] + open < row[i]) row[i] = row[i - 1] + open, moves[i] = OPEN;
        }
        int64_t *done = above;
        above = row, row = done;
        s->steps += 1 + length * (size_t)s->bins[number].rival_count;
        if (s->steps < STEPS_BETWEEN_POLLS) continue;
        s->steps = 0;
        if (s->should_stop()) return TRF_INVALID;
    }
    return TRF_OK;
}

/* Follow the moves backwards, refilling `order` from its new end. */
static void follow_moves(sausage *s, const int32_t *words, size_t length, int32_t *bin_of) {
    size_t old_count = s->bin_count, end = old_count;
    for (size_t at = old_count, i = length; at || i;) {
        uint8_t move = s->moves[at * (length + 1) + i];
        end += move == OPEN, at -= move != OPEN, i -= move != SKIP;
    }
    for (size_t at = old_count, i = length; at || i;) {
        uint8_t move = s->moves[at * (length + 1) + i];
        int32_t number = move == OPEN ? (int32_t)s->bin_count++ : s->order[--at];
        s->order[--end] = number;
        if (move == OPEN) s->bins[number] = (bin){.first_rival = -1};
        if (move == SKIP) continue;
        bin_of[--i] = number;
        s->bins[number].filled++;
        rival *same = find(s, number, words[i]);
        if (same) {
            same->count++;
            continue;
        }
        s->rivals[s->rival_count] = (rival){words[i], 1, s->bins[number].first_rival};
        s->bins[number].first_rival = (int32_t)s->rival_count++;
        s->bins[number].rival_count++;
    }
}

static trf_status align_list(sausage *s, const int32_t *words, const int64_t *offsets,
                             size_t hypotheses, int32_t *bin_of) {
    s->bin_count = s->rival_count = 0;
    for (size_t h = 0; h < hypotheses; h++) {
        size_t length = (size_t)(offsets[h + 1] - offsets[h]);
        TRF_TRY(make_room(s, length));
        TRF_TRY(find_moves(s, words + offsets[h], length, (int64_t)h));
        follow_moves(s, words + offsets[h], length, bin_of + offsets[h]);
    }
    for (size_t at = 0; at < s->bin_count; at++) s->bins[s->order[at]].place = (int32_t)at;
    for (int64_t i = offsets[0]; i < offsets[hypotheses]; i++)
        bin_of[i] = s->bins[bin_of[i]].place;
    return TRF_OK;
}

trf_status trf_sausage_align(const int32_t *words, const int64_t *offsets, const int64_t *lists,
                             size_t list_count, int32_t *bin_of, int32_t *bin_counts,
                             int (*should_stop)(void)) {
    sausage s = {.should_stop = should_stop};
    trf_status status = TRF_OK;
    for (size_t l = 0; l < list_count && status == TRF_OK; l++) {
        size_t hypotheses = (size_t)(lists[l + 1] - lists[l]);
        status = align_list(&s, words, offsets + lists[l], hypotheses, bin_of);
        bin_counts[l] = (int32_t)s.bin_count;
    }
    free(s.bins), free(s.rivals), free(s.order), free(s.costs), free(s.moves);
    return status;
}
