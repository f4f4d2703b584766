/* Numbers in users' files. strtod would go by the program's locale, and strtod_l is not portable. */
#ifndef TRF_DECIMAL_H
#define TRF_DECIMAL_H

#include <math.h>
#include <stddef.h>

/* Take digits off the text, add them to `number`, and count them. */
static inline size_t trf_take_digits(const char **at, const char *end, double *number) {
    const char *first = *at;
    for (; *at < end && **at >= '0' && **at <= '9'; ++*at) *number = *number * 10 + (**at - '0');
    return (size_t)(*at - first);
}

static inline double trf_take_sign(const char **at, const char *end) {
    return *at < end && (**at == '-' || **at == '+') && *(*at)++ == '-' ? -1 : 1;
}

/* Whether the text is a decimal number. The last bits of `value` may be off, so keep it as a float. */
static inline int trf_read_decimal(const char *at, const char *end, double *value) {
    static const double powers[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    const double sign = trf_take_sign(&at, end);
    double digits = 0, exponent = 0;
    size_t whole = trf_take_digits(&at, end, &digits), fraction = 0;
    if (at < end && *at == '.') {
        at++;
        fraction = trf_take_digits(&at, end, &digits);
    }
    if (!whole && !fraction) return 0;
    if (at < end) {
        if ((*at++ | 0x20) != 'e') return 0;
        const double direction = trf_take_sign(&at, end);
        if (!trf_take_digits(&at, end, &exponent) || at < end) return 0;
        exponent *= direction;
    }
    const double places = (double)fraction - exponent;
    const double divisor = 0 <= places && places <= 15 ? powers[(int)places] : pow(10, places);
    *value = sign * digits / divisor;
    return 1;
}

#endif
