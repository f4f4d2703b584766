/* Templates, run over a table of tokens.
 *
 * A template is text with macros in it, and its attribute at a token is that text with the macros
 * filled in. The attribute is found by a key made from hashes of the text and of what each macro
 * gives; its name is spelt out only the first time that training meets it.
 */
#ifndef TRF_EXPAND_H
#define TRF_EXPAND_H

#include "columns/table.h"
#include "templates/index.h"
#include "templates/views.h"

/* How far from its token a macro may read. */
#define TRF_MAX_REACH 32

/* What a macro gives past the ends of a sequence. */
typedef enum {
    TRF_EDGES_CRFPP,  /* _B-1, _B-2, ... and _B+1, ... */
    TRF_EDGES_WAPITI, /* _x-1 to _x-4, then _x-#, and likewise with a plus. */
    TRF_EDGES_NOTHING,
} trf_edges;

/* What an attribute's key is made from. */
typedef enum {
    TRF_KEYS_PARTS,  /* A hash of each macro's text. */
    TRF_KEYS_NAMES,  /* A hash of the whole name, as in other programs' models. It is slower. */
    TRF_KEYS_LEGACY, /* trf_hash_bytes of each macro's text, as in models of formats 1 and 2. */
} trf_keys;

typedef struct {
    int32_t view, offset;
    int32_t absolute; /* Whether the offset counts from the ends: 1 is first and -1 is last. */
    int32_t text;     /* What follows it in the template. */
} trf_macro;

typedef struct {
    int32_t text, first_macro, macro_count;
} trf_template;

typedef struct {
    const trf_template *templates;
    const trf_macro *macros;
    const trf_view *views;
    const trf_step *steps;
    const trf_lexicon *texts;
    size_t template_count, view_count;
    trf_edges edges;
    trf_keys keys;
    trf_unicode unicode;
} trf_program;

/* The names of new attributes, end to end. A zeroed struct has none. */
typedef struct {
    char *bytes;
    int64_t *ends;
    size_t length, count, byte_capacity, end_capacity;
} trf_names;

/* Write each token's attributes as a sparse row: `offsets` [tokens + 1], and `attributes` with room
 * for one from every template and TRF_PAD more. New attributes are added if `names` is given, and left
 * out if not. */
TRF_SIMD_DECLARE(trf_status, trf_templates_expand, const trf_program *, const char *text,
                 const trf_table *, trf_index *, trf_names *names, int64_t *offsets,
                 int32_t *attributes);

static inline trf_status trf_templates_expand(trf_simd level, const trf_program *program,
                                              const char *text, const trf_table *table, trf_index *index,
                                              trf_names *names, int64_t *offsets, int32_t *attributes) {
    return TRF_SIMD_PICK(level, trf_templates_expand)(program, text, table, index, names, offsets,
                                                      attributes);
}

/* A hash that can stand in for a string of any length: every 8 bytes are mixed in fully. */
static inline uint64_t trf_name_key(const char *name, size_t length) {
    uint64_t key = TRF_GOLDEN * (length + 1);
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, name + at, length - at < 8 ? length - at : 8);
        key = trf_hash_mix(key ^ word);
    }
    return key | 1;
}

/* Copy the strings with these numbers end to end. */
void trf_names_select(const char *bytes, const int64_t *offsets, const int64_t *numbers,
                      size_t count, char *out);

#endif
