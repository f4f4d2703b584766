#include "templates/expand.h"

void trf_names_select(const char *bytes, const int64_t *offsets, const int64_t *numbers,
                      size_t count, char *out) {
    for (size_t i = 0; i < count; i++) {
        size_t length = (size_t)(offsets[numbers[i] + 1] - offsets[numbers[i]]);
        out = (char *)memcpy(out, bytes + offsets[numbers[i]], length) + length;
    }
}
