/* Allocation. Whatever these return is released with free(). */
#ifndef TRF_MEMORY_H
#define TRF_MEMORY_H

#include <stdlib.h>

#include "core/status.h"

/* Zeroed and aligned to a cache line; on huge pages where it is large. NULL on failure. */
void *trf_memory_zeros(size_t count, size_t size);

/* Let `*array` hold at least `needed` items, growing by doubling. Failure leaves it as it was. */
trf_status trf_memory_reserve(void *array, size_t *capacity, size_t needed, size_t size);

#define TRF_RESERVE(array, capacity, needed) \
    ((needed) <= (capacity) ? TRF_OK         \
                            : trf_memory_reserve(&(array), &(capacity), needed, sizeof *(array)))

#endif
