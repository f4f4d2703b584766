/* Files with a token on each line and an empty line after each sequence.
 *
 * The text is whole lines, each ending in a line feed, and under 4 GiB. A table only points into it.
 */
#ifndef TRF_TABLE_H
#define TRF_TABLE_H

#include "core/lexicon.h"
#include "rows/rows.h"

typedef struct {
    uint32_t start, end;
} trf_span;

typedef enum {
    TRF_SPACES, /* Any ASCII white space separates columns. */
    TRF_TABS,   /* Only tabs do; white space around them is dropped. */
    TRF_CONLLU, /* Like TRF_TABS. Comments, ranges and empty nodes are not tokens. */
} trf_dialect;

/* The caller provides the arrays, with room for `capacity` tokens; the text's lines are enough. */
typedef struct {
    size_t columns, capacity, tokens, sequences;
    trf_span *fields; /* [capacity, columns] */
    uint32_t *lines;  /* [capacity] Each token's line, from 0. */
    int64_t *starts;  /* [capacity + 1] */
    size_t bad_line, bad_count; /* After TRF_INVALID: the line, and the columns that it has. */
} trf_table;

trf_status trf_table_parse(trf_table *table, const char *text, size_t length, trf_dialect dialect);

/* CRFsuite's format: a label, then attributes with optional values, between tabs. The table's one
 * column is the label, still escaped. `weights` [capacity] gets each sequence's, from @weight lines.
 * After TRF_INVALID, `bad_count` is the field whose number cannot be read. */
trf_status trf_table_parse_crfsuite(trf_table *table, const char *text, size_t length,
                                    trf_lexicon *attributes, int grow, trf_row_buffer *rows,
                                    float *weights);

/* Number the strings at `count` spans that lie `step` apart, adding new ones to the lexicon. */
trf_status trf_table_number(const char *text, const trf_span *spans, size_t step, size_t count,
                            trf_lexicon *lexicon, int32_t *numbers);

/* Copy the text, less white space at the ends of lines, with a label for each of `count` spans that
 * lie `step` apart: in its place if `replace`, otherwise after a tab at the end of its line. `out`
 * has room for the text and, for each span, a tab and its label, and TRF_TABLE_SLACK more. Gives the
 * length. */
#define TRF_TABLE_SLACK 32
size_t trf_table_write(const char *text, size_t length, const trf_span *spans, size_t step,
                       size_t count, const trf_lexicon *labels, const int32_t *numbers, int replace,
                       char *out);

/* End the sequence that is open, if it has a token. */
static inline void trf_table_end_sequence(trf_table *table) {
    if ((int64_t)table->tokens > table->starts[table->sequences])
        table->starts[++table->sequences] = (int64_t)table->tokens;
}

#endif
