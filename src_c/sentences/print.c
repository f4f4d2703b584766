#include "sentences/print.h"

#include <math.h>
#include <stdint.h>

enum { DECIMALS = 6 };

size_t trf_print_scores(const double *scores, size_t count, char *out) {
    char *at = out;
    for (size_t i = 0; i < count; i++) {
        if (!(fabs(scores[i]) < 1e9)) return 0;
        char digits[TRF_PRINTED_BYTES];
        int size = 0;
        for (uint64_t rest = (uint64_t)llrint(fabs(scores[i]) * 1e6); rest || size <= DECIMALS; rest /= 10)
            digits[size++] = (char)('0' + rest % 10);
        if (signbit(scores[i])) *at++ = '-';
        while (size--) {
            *at++ = digits[size];
            if (size == DECIMALS) *at++ = '.';
        }
        *at++ = '\n';
    }
    return (size_t)(at - out);
}
