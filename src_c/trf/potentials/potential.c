#include "trf/potentials/potential.h"

int32_t trf_potential_number(const char *name) {
#define NAME(kind) #kind,
    static const char *const names[] = {TRF_KINDS(NAME)};
    for (size_t number = 0; number < sizeof names / sizeof *names; number++)
        if (!strcmp(name, names[number])) return (int32_t)number;
    return -1;
}
