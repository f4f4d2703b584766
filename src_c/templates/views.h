/* What a template reads from a token: all of it, an affix, its shape, or a pattern's match. */
#ifndef TRF_VIEWS_H
#define TRF_VIEWS_H

#include <stdint.h>

#include "core/memory.h"

typedef struct {
    const char *bytes; /* NULL if the view gives nothing. */
    size_t length;
} trf_string;

typedef enum {
    TRF_VIEW_TOKEN,
    TRF_VIEW_PREFIX, /* `size` characters; nothing if the token has fewer. */
    TRF_VIEW_SUFFIX,
    TRF_VIEW_SHAPE, /* Each character's class, with runs cut to `size`. */
    TRF_VIEW_TEST,  /* "true" or "false". */
    TRF_VIEW_MATCH,
    TRF_VIEW_BEYOND, /* Nothing, except past the ends of a sequence. */
} trf_view_kind;

typedef enum { TRF_KEEP_CASE, TRF_LOWER_TOKEN, TRF_LOWER_ASCII_RESULT } trf_folding;

typedef struct {
    int32_t column, kind, folding;
    int32_t size;  /* For a pattern, its steps: at most TRF_MAX_STEPS. */
    int32_t first; /* A pattern's first step. */
    int32_t anchored_start, anchored_end;
} trf_view;

/* Patterns are Wapiti's: sets of bytes, each taken once, if possible, or as few times as will do. */
#define TRF_MAX_STEPS 63
typedef enum { TRF_ONCE, TRF_OPTIONAL, TRF_REPEATED } trf_repeat;
typedef struct {
    uint8_t members[32], repeat;
} trf_step;

/* Unicode's tables, which the binding lends. */
typedef struct {
    uint32_t (*lower)(uint32_t);
    uint32_t (*shape)(uint32_t); /* A class's letter, or the character itself. */
} trf_unicode;

typedef struct {
    trf_unicode unicode;
    const trf_step *steps;
    const char *lowered_from; /* The token that `lowered` belongs to. */
    trf_string lowered;
    char *buffers; /* The lower-cased token, then the view's result. */
    uint64_t *viable;
    size_t room, buffer_capacity, viable_capacity;
} trf_viewer;

/* The view of a UTF-8 token. It lasts until the next call. */
trf_status trf_view_apply(trf_viewer *viewer, const trf_view *view, trf_string token, trf_string *result);

void trf_viewer_free(trf_viewer *viewer);

#endif
