/* Aligning the hypotheses of n-best lists with one another, into bins of rival words. */
#ifndef TRF_SAUSAGE_ALIGN_H
#define TRF_SAUSAGE_ALIGN_H

#include <stddef.h>
#include <stdint.h>

#include "core/status.h"

/* Give each word a bin of its list, so that a hypothesis's words have rising bins.
 *
 * List l holds hypotheses lists[l] .. lists[l + 1] - 1, and hypothesis h holds words
 * offsets[h] .. offsets[h + 1] - 1. Both rise from 0. Memory grows with a hypothesis's words times
 * its list's bins.
 *
 * `should_stop` is asked every few milliseconds. If it gives other than 0, the call ends with
 * TRF_INVALID. */
trf_status trf_sausage_align(const int32_t *words, const int64_t *offsets, const int64_t *lists,
                             size_t list_count, int32_t *bin_of, /* [words] */
                             int32_t *bin_counts,                /* [list_count] */
                             int (*should_stop)(void));

#endif
