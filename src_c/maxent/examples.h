/* Files with an example on each line: a label, then features, between ASCII white space. */
#ifndef TRF_MAXENT_EXAMPLES_H
#define TRF_MAXENT_EXAMPLES_H

#include "core/lexicon.h"

typedef enum {
    TRF_EXAMPLES_TEXT,     /* Each feature is a name. One that repeats stays repeated. */
    TRF_EXAMPLES_VALUES,   /* NAME:NUMBER, a number named by its place, or a name. Repeats add up. */
    TRF_EXAMPLES_SVMLIGHT, /* INDEX:NUMBER, up to a #. Repeats add up, and qid: is passed over. */
} trf_example_format;

/* Zero it, and set the first group of fields. */
typedef struct {
    trf_example_format format;
    int labelled; /* Whether lines start with a label, */
    int tabbed;   /* which runs to the first tab if the line has one. */
    int grow;     /* Otherwise, attributes that the lexicon lacks are left out. */
    trf_lexicon *attributes;

    size_t *latest; /* [attributes] The entry in which each was last put, by which repeats are found. */
    size_t latest_capacity;
} trf_example_reader;

/* The caller gives room for an example for each line, and for an entry for each two bytes. */
typedef struct {
    size_t count;
    trf_lexicon *labels; /* It grows. */
    int32_t *gold;       /* [count] */
    int64_t *lines;      /* [count] From 0. */
    int64_t *offsets;    /* [count + 1] */
    int32_t *attributes; /* [entries] */
    double *values;      /* [entries] Not used for text. */
    const char *field;   /* The last one read. It is empty while a label is being read. */
    size_t field_length;
} trf_example_block;

/* Read text that ends in a line feed. After TRF_INVALID, `field` on line lines[count] is at fault: an
 * empty label, a field not of the format, or a number that is spoilt or too large. */
trf_status trf_examples_read(trf_example_reader *reader, const char *text, size_t length,
                             trf_example_block *block);

#endif
