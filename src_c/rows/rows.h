/* A sparse matrix that grows a row at a time. A zeroed struct has no rows. */
#ifndef TRF_ROWS_H
#define TRF_ROWS_H

#include <stdint.h>

#include "core/memory.h"

typedef struct {
    int64_t *ends;       /* [count] Where each row's entries end. */
    int32_t *attributes; /* [entries] */
    float *values;       /* [entries], or NULL for as long as every value is 1. */
    size_t count, entries, end_capacity, attribute_capacity, value_capacity;
} trf_row_buffer;

/* Add an entry to the row that is open. */
static inline trf_status trf_rows_put(trf_row_buffer *rows, int32_t attribute, float value) {
    size_t at = rows->entries;
    TRF_TRY(TRF_RESERVE(rows->attributes, rows->attribute_capacity, at + 1));
    if (rows->values || value != 1) {
        size_t written = rows->values ? at : 0;
        TRF_TRY(TRF_RESERVE(rows->values, rows->value_capacity, at + 1));
        while (written < at) rows->values[written++] = 1;
        rows->values[at] = value;
    }
    rows->attributes[rows->entries++] = attribute;
    return TRF_OK;
}

static inline trf_status trf_rows_close(trf_row_buffer *rows) {
    TRF_TRY(TRF_RESERVE(rows->ends, rows->end_capacity, rows->count + 1));
    rows->ends[rows->count++] = (int64_t)rows->entries;
    return TRF_OK;
}

static inline void trf_rows_free(trf_row_buffer *rows) {
    free(rows->ends);
    free(rows->attributes);
    free(rows->values);
    *rows = (trf_row_buffer){0};
}

#endif
