/* On Windows an aligned block may not go to free(). So that trf_memory_zeros's blocks are released
 * like any other, every block is an aligned one there. setup.py puts this before each C file. */
#ifndef TRF_WINDOWS_HEAP_H
#define TRF_WINDOWS_HEAP_H

#include <malloc.h>
#include <stdlib.h>

#include "core/memory.h"

#define malloc(bytes) _aligned_malloc(bytes, 64)
#define calloc(count, size) trf_memory_zeros(count, size)
#define realloc(block, bytes) _aligned_realloc(block, bytes, 64)
#define free _aligned_free

#endif
