/* CRFsuite's text format. A backslash escapes a colon or a backslash, and is otherwise itself. */
#include <float.h>

#include "columns/table.h"
#include "core/decimal.h"

typedef struct {
    trf_lexicon *attributes;
    int grow;
    trf_row_buffer *rows;
    char *name;
    size_t name_capacity;
} reader;

/* Unescape a field's name into `name`, and read the value after its colon. */
static trf_status read_field(reader *self, const char *at, const char *end, size_t *length,
                             float *value) {
    TRF_TRY(TRF_RESERVE(self->name, self->name_capacity, (size_t)(end - at) + 1));
    for (*length = 0; at < end && *at != ':'; at++) {
        at += *at == '\\' && at + 1 < end && (at[1] == ':' || at[1] == '\\');
        self->name[(*length)++] = *at;
    }
    *value = 1;
    if (end - at <= 1) return TRF_OK;
    double number;
    if (!trf_read_decimal(at + 1, end, &number) || !(fabs(number) <= FLT_MAX)) return TRF_INVALID;
    *value = (float)number;
    return TRF_OK;
}

static const char *field_end(const char *at, const char *stop) {
    const char *tab = memchr(at, '\t', (size_t)(stop - at));
    return tab ? tab : stop;
}

static trf_status read_attributes(reader *self, const char *at, const char *stop, size_t *field) {
    for (const char *end; at < stop; at = end + 1) {
        if ((end = field_end(at, stop)) == at) continue;
        size_t length;
        float value;
        int32_t number;
        ++*field;
        TRF_TRY(read_field(self, at, end, &length, &value));
        if (self->grow) TRF_TRY(trf_lexicon_add(self->attributes, self->name, length, &number));
        else number = trf_lexicon_find(self->attributes, self->name, length);
        if (number >= 0) TRF_TRY(trf_rows_put(self->rows, number, value));
    }
    return trf_rows_close(self->rows);
}

static trf_status read_lines(reader *self, trf_table *table, const char *text, size_t length,
                             float *weights) {
    const char *line = text, *feed;
    weights[0] = 1;
    for (uint32_t number = 0; line < text + length; line = feed + 1, number++) {
        const char *stop = feed = memchr(line, '\n', (size_t)(text + length - line));
        while (stop > line && trf_is_space(stop[-1])) stop--;
        const char *end = field_end(line, stop);
        size_t name_length;
        if (table->tokens + 1 >= table->capacity) return TRF_TOO_LARGE;
        table->bad_line = number, table->bad_count = 0;
        if (stop == line) {
            trf_table_end_sequence(table);
            weights[table->sequences] = 1;
        } else if (end - line > 8 && !memcmp(line, "@weight:", 8)) {
            TRF_TRY(read_field(self, line, end, &name_length, weights + table->sequences));
        } else {
            TRF_TRY(read_attributes(self, end, stop, &table->bad_count));
            table->fields[table->tokens] = (trf_span){(uint32_t)(line - text), (uint32_t)(end - text)};
            table->lines[table->tokens++] = number;
        }
    }
    trf_table_end_sequence(table);
    return TRF_OK;
}

trf_status trf_table_parse_crfsuite(trf_table *table, const char *text, size_t length,
                                    trf_lexicon *attributes, int grow, trf_row_buffer *rows,
                                    float *weights) {
    reader self = {attributes, grow, rows, NULL, 0};
    table->tokens = table->sequences = 0;
    table->starts[0] = 0;
    trf_status status = read_lines(&self, table, text, length, weights);
    free(self.name);
    return status;
}
