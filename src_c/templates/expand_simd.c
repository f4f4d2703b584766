/* A piece of a sequence goes through three passes: hash each view of each token, combine the hashes
 * into keys, and look the keys up. The keys of several pieces wait for the last pass, so that it can
 * fetch each bucket well before it is read. Words recur, so their views' hashes are kept. */
#include "templates/expand.h"

#include <stdio.h>

#include "chain/compress.h"

enum { PIECE = 64, WINDOW = PIECE + 2 * TRF_MAX_REACH, AHEAD = 5, QUEUE = 3 * PIECE + 8 };
enum { SPARE = 8 };                /* Keys after the last, which a vector or a fetch ahead may reach. */
enum { MAX_REMEMBERED = 1 << 16 }; /* Hashes, which take half of a second-level cache. */
static const uint64_t NOTHING = 0; /* In place of a hash or a key. */

typedef struct {
    const trf_program *program;
    const char *text;
    const trf_table *table;
    trf_viewer viewer;
    ptrdiff_t reach;
    uint64_t *seeds;       /* [templates] */
    uint64_t *edge_hashes; /* [views, 2·TRF_MAX_REACH + 1] By distance past an end, signed. */
    uint64_t *hashes;      /* [views, WINDOW] The piece, with TRF_MAX_REACH places on each side. */
    uint64_t *keys;        /* [templates, QUEUE] */
    uint32_t *homes;       /* [templates, waiting] Their buckets, */
    uint32_t *found;       /* [waiting, templates] and what those hold for them. */
    int32_t *derived;      /* The views that are not plain, column by column. */
    uint64_t *remembered;  /* [words, 1 + derived] A key of a column's token, then its views' hashes. */
    size_t derived_count, words;
    ptrdiff_t waiting;     /* The tokens that have keys there. */
    size_t readable;       /* The text is at least this long. */
    const trf_span *fields; /* The sequence's. */
    ptrdiff_t length;
    char marker[16];
    trf_names spelt; /* One name at a time, for keys by name. */
} expander;

static trf_status view_edge(expander *self, const trf_view *view, ptrdiff_t past, trf_string *result) {
    trf_edges edges = self->program->edges;
    *result = (trf_string){NULL, 0};
    if (edges == TRF_EDGES_NOTHING && view->kind != TRF_VIEW_BEYOND) return TRF_OK;
    size_t length = (size_t)snprintf(self->marker, sizeof self->marker, "_%c%+d",
                                     edges == TRF_EDGES_WAPITI ? 'x' : 'B', (int)past);
    if (edges == TRF_EDGES_WAPITI && (past < -4 || past > 4)) self->marker[3] = '#', length = 4;
    *result = (trf_string){self->marker, length};
    /* Wapiti's patterns see the marker as a token. */
    if (view->kind == TRF_VIEW_TEST || view->kind == TRF_VIEW_MATCH)
        return trf_view_apply(&self->viewer, view, *result, result);
    return TRF_OK;
}

/* How far a position lies before (negative) or after the sequence; 0 inside it. */
static inline ptrdiff_t distance_past(const expander *self, ptrdiff_t at) {
    return at < 0 ? at : at >= self->length ? at - self->length + 1 : 0;
}

static inline trf_status view_at(expander *self, const trf_view *view, ptrdiff_t at,
                                 trf_string *result) {
    if (distance_past(self, at)) return view_edge(self, view, distance_past(self, at), result);
    trf_span span = self->fields[(size_t)at * self->table->columns + (size_t)view->column];
    *result = (trf_string){self->text + span.start, span.end - span.start};
    if (view->kind == TRF_VIEW_TOKEN && view->folding == TRF_KEEP_CASE) return TRF_OK;
    return trf_view_apply(&self->viewer, view, *result, result);
}

static inline uint64_t hash_of(const expander *self, trf_string string) {
    if (!string.bytes) return NOTHING;
    if (string.length > 8 && self->program->keys != TRF_KEYS_LEGACY)
        return trf_name_key(string.bytes, string.length);
    return trf_hash_bytes(string.bytes, string.length) | 1;
}

static ptrdiff_t position_of(const expander *self, const trf_macro *macro, ptrdiff_t at) {
    if (!macro->absolute) return at + macro->offset;
    return macro->offset < 0 ? self->length + macro->offset : macro->offset - 1;
}

/* Words' lengths cannot be foreseen, so the short ones are hashed without a branch on them. */
static inline uint64_t hash_of_field(const expander *self, trf_span span) {
    const size_t length = span.end - span.start;
    uint64_t bytes;
    if (length - 1 >= sizeof bytes || span.start + sizeof bytes > self->readable)
        return hash_of(self, (trf_string){self->text + span.start, length});
    memcpy(&bytes, self->text + span.start, sizeof bytes);
    return trf_hash_short(bytes, length) | 1;
}

static inline int is_plain(const trf_view *view) {
    return view->kind == TRF_VIEW_BEYOND ||
           (view->kind == TRF_VIEW_TOKEN && view->folding == TRF_KEEP_CASE);
}

/* Hash `count` derived views of one column, from `begin` to `end`, for the piece at `first`. */
static trf_status derive(expander *self, const int32_t *own, size_t count, ptrdiff_t first,
                         ptrdiff_t begin, ptrdiff_t end) {
    const trf_view *views = self->program->views;
    const size_t column = (size_t)views[own[0]].column;
    for (ptrdiff_t at = begin; at < end; at++) {
        const trf_span span = self->fields[(size_t)at * self->table->columns + column];
        const size_t length = span.end - span.start;
        const uint64_t hash = length > 8 ? trf_name_key(self->text + span.start, length)
                                         : hash_of_field(self, span),
                       key = trf_hash_mix(hash + column * TRF_GOLDEN) | 1;
        uint64_t *known = self->remembered + trf_hash_slot(key, self->words) * (1 + self->derived_count);
        for (size_t k = 0; known[0] != key && k < count; k++) {
            trf_string string;
            TRF_TRY(view_at(self, views + own[k], at, &string));
            known[1 + k] = hash_of(self, string);
        }
        known[0] = key;
        uint64_t *hashes = self->hashes + TRF_MAX_REACH + at - first;
        for (size_t k = 0; k < count; k++) hashes[own[k] * WINDOW] = known[1 + k];
    }
    return TRF_OK;
}

static trf_status hash_views(expander *self, ptrdiff_t first, ptrdiff_t count) {
    const trf_view *views = self->program->views;
    const ptrdiff_t low = first - self->reach, high = first + count + self->reach;
    const ptrdiff_t begin = low > 0 ? low : 0, end = high < self->length ? high : self->length;
    const size_t columns = self->table->columns, view_count = self->program->view_count;
    for (size_t v = 0; v < view_count; v++) {
        const uint64_t *edges = self->edge_hashes + v * (2 * TRF_MAX_REACH + 1) + TRF_MAX_REACH;
        const trf_span *fields = self->fields + views[v].column;
        uint64_t *hashes = self->hashes + v * WINDOW + TRF_MAX_REACH;
        for (ptrdiff_t at = low; at < begin; at++) hashes[at - first] = edges[at];
        for (ptrdiff_t at = end; at < high; at++) hashes[at - first] = edges[at - self->length + 1];
        if (views[v].kind == TRF_VIEW_BEYOND)
            for (ptrdiff_t at = begin; at < end; at++) hashes[at - first] = NOTHING;
        else if (is_plain(views + v))
            for (ptrdiff_t at = begin; at < end; at++)
                hashes[at - first] = hash_of_field(self, fields[(size_t)at * columns]);
    }
    const int32_t *derived = self->derived;
    for (size_t k = 0, next = 0; k < self->derived_count; k = next) {
        while (next < self->derived_count && views[derived[next]].column == views[derived[k]].column)
            next++;
        TRF_TRY(derive(self, derived + k, next - k, first, begin, end));
    }
    return TRF_OK;
}

/* Extend the seed, or else the keys, by `size` rows of hashes. A hash is odd unless it is NOTHING. */
TRF_INLINE void extend_keys(uint64_t *restrict keys, ptrdiff_t count, const uint64_t *seed,
                            const uint64_t *const *hashes, const int size) {
    typedef uint64_t lanes __attribute__((vector_size(sizeof(trf_vec))));
    for (ptrdiff_t t = 0; t < count; t += sizeof(lanes) / sizeof *keys) {
        lanes key = {0}, hash;
        if (seed) key += *seed;
        else memcpy(&key, keys + t, sizeof key);
        lanes is_there = seed ? 1 + (lanes){0} : (lanes)(key != 0) & 1;
        for (int m = 0; m < size; m++) { /* trf_hash_extend, in each lane. */
            memcpy(&hash, hashes[m] + t, sizeof hash);
            key = (key ^ hash) * TRF_GOLDEN;
            key ^= key >> 32, is_there &= hash;
        }
        key &= -is_there;
        memcpy(keys + t, &key, sizeof key);
    }
}

/* A row with the macro's hash at each of the piece's tokens. `spare` has room for one. */
static inline trf_status hashes_of(expander *self, const trf_macro *macro, uint64_t *spare,
                                   const uint64_t **row) {
    *row = macro->absolute ? spare : self->hashes + macro->view * WINDOW + TRF_MAX_REACH + macro->offset;
    if (!macro->absolute) return TRF_OK;
    trf_string string;
    TRF_TRY(view_at(self, self->program->views + macro->view, position_of(self, macro, 0), &string));
    const uint64_t hash = hash_of(self, string);
    for (size_t t = 0; t < PIECE; t++) spare[t] = hash;
    return TRF_OK;
}

static trf_status make_keys(expander *self, ptrdiff_t count) {
    enum { AT_ONCE = 3 }; /* Few templates have more macros. */
    const trf_program *program = self->program;
    uint64_t spare[AT_ONCE][PIECE];
    const uint64_t *rows[AT_ONCE];
    for (size_t k = 0; k < program->template_count; k++) {
        const trf_macro *macros = program->macros + program->templates[k].first_macro;
        const int32_t size = program->templates[k].macro_count;
        const uint64_t seed = self->seeds[k];
        uint64_t *keys = self->keys + k * QUEUE + self->waiting;
        for (int32_t m = 0; m < size && m < AT_ONCE; m++)
            TRF_TRY(hashes_of(self, macros + m, spare[m], rows + m));
        if (size == 0) extend_keys(keys, count, &seed, rows, 0);
        else if (size == 1) extend_keys(keys, count, &seed, rows, 1);
        else if (size == 2) extend_keys(keys, count, &seed, rows, 2);
        else extend_keys(keys, count, &seed, rows, AT_ONCE);
        for (int32_t m = AT_ONCE; m < size; m++) {
            TRF_TRY(hashes_of(self, macros + m, spare[0], rows));
            extend_keys(keys, count, NULL, rows, 1);
        }
    }
    return TRF_OK;
}

static trf_status spell(trf_names *names, trf_string string) {
    TRF_TRY(TRF_RESERVE(names->bytes, names->byte_capacity, names->length + string.length + 1));
    memcpy(names->bytes + names->length, string.bytes, string.length);
    names->length += string.length;
    return TRF_OK;
}

static trf_string text_of(const trf_program *program, int32_t number) {
    trf_string text;
    text.bytes = trf_lexicon_text(program->texts, number, &text.length);
    return text;
}

static trf_status add_name(expander *self, const trf_template *template, ptrdiff_t at,
                           trf_names *names) {
    const trf_program *program = self->program;
    TRF_TRY(spell(names, text_of(program, template->text)));
    for (int32_t m = 0; m < template->macro_count; m++) {
        const trf_macro *macro = program->macros + template->first_macro + m;
        trf_string string;
        TRF_TRY(view_at(self, program->views + macro->view, position_of(self, macro, at), &string));
        TRF_TRY(spell(names, string));
        TRF_TRY(spell(names, text_of(program, macro->text)));
    }
    TRF_TRY(TRF_RESERVE(names->ends, names->end_capacity, names->count + 1));
    names->ends[names->count++] = (int64_t)names->length;
    return TRF_OK;
}

static trf_status key_by_names(expander *self, ptrdiff_t first, ptrdiff_t count) {
    for (size_t k = 0; k < self->program->template_count; k++)
        for (ptrdiff_t t = 0; t < count; t++) {
            uint64_t *key = self->keys + k * QUEUE + self->waiting + t;
            if (*key == NOTHING) continue;
            self->spelt.length = self->spelt.count = 0;
            TRF_TRY(add_name(self, self->program->templates + k, first + t, &self->spelt));
            *key = trf_name_key(self->spelt.bytes, self->spelt.length);
        }
    return TRF_OK;
}

/* Fill `found` with what each waiting key's first bucket says of it. */
static void search_buckets(expander *self, const trf_index *shared) {
    enum { KEYS_AHEAD = 2 * QUEUE }; /* Some templates miss the cache at nearly every token. */
    const trf_index index = *shared;
    const size_t templates = self->program->template_count, count = (size_t)self->waiting;
    uint32_t *restrict homes = self->homes;
    for (size_t k = 0; k < templates; k++)
        for (size_t t = 0; t < count; t++) {
            const uint64_t key = self->keys[k * QUEUE + t];
            homes[k * count + t] =
                (uint32_t)(key == NOTHING ? index.bucket_count : trf_index_home(&index, key));
        }
    for (size_t at = 0; at < KEYS_AHEAD && at < templates * count; at++)
        __builtin_prefetch(index.buckets + homes[at], 0, 2);
    for (size_t k = 0; k < templates; k++, homes += count) {
        const uint64_t *keys = self->keys + k * QUEUE;
        uint32_t *found = self->found + k;
#pragma GCC unroll 4
        for (size_t t = 0; t < count; t++, found += templates) {
            __builtin_prefetch(index.buckets + homes[t + KEYS_AHEAD], 0, 2);
            *found = trf_bucket_search(index.buckets + homes[t], keys[t]);
        }
    }
}

/* Continue the rows with the tokens that are waiting; offsets[0] is where they have got to. */
static void find_keys(expander *self, const trf_index *index, int64_t *offsets, int32_t *attributes) {
    const size_t templates = self->program->template_count, count = (size_t)self->waiting;
    int64_t filled = offsets[0];
    search_buckets(self, index);
    for (size_t t = 0; t < count; offsets[++t] = filled)
        for (size_t k = 0; k < templates; k += TRF_LANES) {
            const unsigned present = (1u << (templates - k < TRF_LANES ? templates - k : TRF_LANES)) - 1;
            trf_ivec numbers;
            memcpy(&numbers, self->found + t * templates + k, sizeof numbers);
            for (unsigned spilt = trf_bits_of(numbers < 0) & present; spilt; spilt &= spilt - 1) {
                const int lane = __builtin_ctz(spilt);
                const int32_t number =
                    trf_index_find(index, self->keys[(k + (size_t)lane) * QUEUE + t]) + 1;
                const trf_ivec is_own = trf_lane_numbers() == lane;
                numbers = (numbers & ~is_own) | (number & is_own);
            }
            const unsigned known = trf_bits_of(numbers > 0) & present;
            const trf_vec packed = compress((trf_vec)(numbers - 1), known);
            memcpy(attributes + filled, &packed, sizeof packed);
            filled += __builtin_popcount(known);
        }
    self->waiting = 0;
}

static trf_status add_keys(expander *self, trf_index *index, trf_names *names, ptrdiff_t first,
                           ptrdiff_t count, int64_t *offsets, int32_t *attributes) {
    const trf_program *program = self->program;
    int64_t filled = offsets[0];
    for (size_t t = 0; t < AHEAD; t++)
        for (size_t k = 0; k < program->template_count; k++)
            trf_index_prefetch(index, self->keys[k * QUEUE + t]);
    for (ptrdiff_t t = 0; t < count; t++) {
        for (size_t k = 0; k < program->template_count; k++) {
            const uint64_t key = self->keys[k * QUEUE + (size_t)t];
            trf_index_prefetch(index, self->keys[k * QUEUE + (size_t)t + AHEAD]);
            if (key == NOTHING || (attributes[filled++] = trf_index_find(index, key)) >= 0) continue;
            attributes[filled - 1] = (int32_t)index->count;
            TRF_TRY(add_name(self, program->templates + k, first + t, names));
            TRF_TRY(trf_index_extend(index, &key, 1));
        }
        offsets[t + 1] = filled;
    }
    return TRF_OK;
}

/* Templates with the same text around their macros share a seed, and so their attributes. */
static trf_status prepare(expander *self) {
    const trf_program *program = self->program;
    for (size_t k = 0; k < program->template_count; k++) {
        const trf_template *template = program->templates + k;
        self->seeds[k] = hash_of(self, text_of(program, template->text));
        for (int32_t m = 0; m < template->macro_count; m++) {
            const trf_macro *macro = program->macros + template->first_macro + m;
            self->seeds[k] =
                trf_hash_mix(self->seeds[k]) ^ hash_of(self, text_of(program, macro->text));
            if (!macro->absolute && abs(macro->offset) > self->reach) self->reach = abs(macro->offset);
        }
    }
    for (size_t v = 0; v < program->view_count; v++) {
        if (!is_plain(program->views + v)) {
            size_t at = self->derived_count++;
            for (; at && program->views[self->derived[at - 1]].column > program->views[v].column; at--)
                self->derived[at] = self->derived[at - 1];
            self->derived[at] = (int32_t)v;
        }
        for (ptrdiff_t past = -self->reach; past <= self->reach; past++) {
            trf_string string;
            TRF_TRY(view_edge(self, program->views + v, past, &string));
            self->edge_hashes[v * (2 * TRF_MAX_REACH + 1) + (size_t)(TRF_MAX_REACH + past)] =
                hash_of(self, string);
        }
    }
    return TRF_OK;
}

static trf_status expand(expander *self, trf_index *index, trf_names *names, int64_t *offsets,
                         int32_t *attributes) {
    const trf_table *table = self->table;
    TRF_TRY(prepare(self));
    const size_t tokens = (size_t)table->starts[table->sequences];
    const size_t most = MAX_REMEMBERED / (1 + self->derived_count);
    self->words = 1 + (self->derived_count ? (tokens / 2 < most ? tokens / 2 : most) : 0);
    if (!(self->remembered =
              trf_memory_zeros(self->words * (1 + self->derived_count), sizeof(uint64_t))))
        return TRF_NO_MEMORY;
    self->readable = tokens ? table->fields[tokens * table->columns - 1].end : 0;
    offsets[0] = 0;
    for (size_t s = 0; s < table->sequences; s++) {
        self->fields = table->fields + (size_t)table->starts[s] * table->columns;
        self->length = table->starts[s + 1] - table->starts[s];
        for (ptrdiff_t first = 0; first < self->length; first += PIECE) {
            ptrdiff_t count = self->length - first < PIECE ? self->length - first : PIECE;
            int64_t *rows = offsets + table->starts[s] + first;
            if (self->waiting + count + SPARE > QUEUE)
                find_keys(self, index, rows - self->waiting, attributes);
            TRF_TRY(hash_views(self, first, count));
            TRF_TRY(make_keys(self, count));
            if (self->program->keys == TRF_KEYS_NAMES) TRF_TRY(key_by_names(self, first, count));
            if (names) TRF_TRY(add_keys(self, index, names, first, count, rows, attributes));
            else self->waiting += count;
        }
    }
    find_keys(self, index, offsets + tokens - self->waiting, attributes);
    return TRF_OK;
}

trf_status TRF_SIMD(trf_templates_expand)(const trf_program *program, const char *text,
                                          const trf_table *table, trf_index *index, trf_names *names,
                                          int64_t *offsets, int32_t *attributes) {
    expander self = {
        .program = program,
        .text = text,
        .table = table,
        .viewer = {.unicode = program->unicode, .steps = program->steps},
        .seeds = trf_memory_zeros(program->template_count, sizeof(uint64_t)),
        .edge_hashes = trf_memory_zeros(program->view_count * (2 * TRF_MAX_REACH + 1), sizeof(uint64_t)),
        .hashes = trf_memory_zeros(program->view_count * WINDOW, sizeof(uint64_t)),
        .keys = trf_memory_zeros((program->template_count + 1) * QUEUE, sizeof(uint64_t)),
        .homes = trf_memory_zeros((program->template_count + 2) * QUEUE, sizeof(uint32_t)),
        .found = trf_memory_zeros((program->template_count + 1) * QUEUE, sizeof(uint32_t)),
        .derived = trf_memory_zeros(program->view_count, sizeof(int32_t)),
    };
    trf_status status = self.homes && self.found && self.derived && self.seeds && self.edge_hashes &&
                                self.hashes && self.keys
                            ? expand(&self, index, names, offsets, attributes)
                            : TRF_NO_MEMORY;
    trf_viewer_free(&self.viewer);
    free(self.seeds);
    free(self.edge_hashes);
    free(self.hashes);
    free(self.keys);
    free(self.homes);
    free(self.found);
    free(self.derived);
    free(self.remembered);
    free(self.spelt.bytes);
    free(self.spelt.ends);
    return status;
}
