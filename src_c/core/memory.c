#include "core/memory.h"

#include <stdint.h>
#include <string.h>
#ifndef _WIN32
#include <sys/mman.h>
#endif

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

static void *aligned(size_t bytes) {
#ifdef _WIN32
    return _aligned_malloc(bytes, CACHE_LINE); /* See core/windows_heap.h. */
#else
    void *block;
    int huge = bytes >= 2 * HUGE_PAGE;
    if (posix_memalign(&block, huge ? HUGE_PAGE : CACHE_LINE, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
#endif
}

void *trf_memory_zeros(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    void *block = aligned(bytes ? bytes : 1);
    return block ? memset(block, 0, bytes) : NULL;
}

trf_status trf_memory_reserve(void *array, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity) return TRF_OK;
    size_t count = needed > 2 * *capacity ? needed : 2 * *capacity;
    if (count > SIZE_MAX / size) return TRF_NO_MEMORY;
    void *block;
    memcpy(&block, array, sizeof block);
    if (!(block = realloc(block, count * size))) return TRF_NO_MEMORY;
    memcpy(array, &block, sizeof block);
    *capacity = count;
    return TRF_OK;
}
