/* Scores as text. Python's formatting takes a tenth as long as scoring the sentences does. */
#ifndef TRF_PRINT_H
#define TRF_PRINT_H

#include <stddef.h>

enum { TRF_PRINTED_BYTES = 20 }; /* The most for one score. */

/* Write each score on a line, with six decimals, and give the size. It is 0 if some score is not
 * within a billion of 0. */
size_t trf_print_scores(const double *scores, size_t count, char *out);

#endif
