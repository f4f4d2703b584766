/* Putting a lattice's links into the bins of a sausage. */
#ifndef TRF_LATTICE_PLACE_H
#define TRF_LATTICE_PLACE_H

#include "lattice/graph.h"

/* Give a bin to each link that has a word and a posterior of `least` or more, so that every path
 * meets its bins in order. The words of the path `pivot` open the first bins, whatever their
 * posteriors. Other links get -1. `least` is above 0, and `times` may be NULL. */
trf_status trf_graph_place(const trf_graph *graph, const int32_t *words, const double *times,
                           const double *posteriors, double least, const int32_t *pivot,
                           size_t pivot_length, int32_t *bin_of, int32_t *bin_count);

#endif
