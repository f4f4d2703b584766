"""Factor graphs, spins and Boltzmann machines. The contracts are in src_c/fields/*.h."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from trfkit._native.arrays cimport require
from trfkit._native.core cimport TRF_OK, TRF_TOO_LARGE, check, simd_level, trf_simd, trf_status

from trfkit._core.errors import InputError


cdef extern from "fields/graph.h" nogil:
    ctypedef struct trf_graph:
        size_t variables, factors
        const int32_t *states
        const int64_t *scope_offsets
        const int32_t *scopes
        int64_t *table_offsets
        int64_t *state_offsets
    trf_status trf_graph_index(trf_graph *, size_t)
    void trf_graph_free(trf_graph *)
    void trf_graph_count(const trf_graph *, const int32_t *, const double *, size_t, double *)
    void trf_graph_score(const trf_graph *, const double *, const int32_t *, size_t, double *)

cdef extern from "fields/eliminate.h" nogil:
    ctypedef struct trf_eliminate_limits:
        size_t max_cells, max_kept
    trf_status trf_eliminate_sum(
        const trf_graph *, const double *, trf_eliminate_limits, const int32_t *, size_t,
        double *, const double *, double *,
    )
    trf_status trf_eliminate_complete(
        const trf_graph *, const double *, trf_eliminate_limits, const int32_t *, uint64_t *,
        size_t, int32_t *, int *,
    )

cdef extern from "fields/local.h" nogil:
    trf_status trf_local_gibbs(
        const trf_graph *, const double *, const double *, size_t, int32_t *, const int32_t *,
        uint64_t *, size_t, double *,
    )
    trf_status trf_local_pseudo_likelihood(
        const trf_graph *, const double *, const int32_t *, size_t, double *, const double *,
        double *,
    )
    trf_status trf_local_mean_field(
        const trf_graph *, const double *, const int32_t *, double *, double *
    )

cdef extern from "fields/ising.h" nogil:
    """
    #define ising_sweep(level, ...) TRF_SIMD_PICK(level, trf_ising_sweep)(__VA_ARGS__)
    """
    ctypedef struct trf_ising:
        size_t spins, colours
        const int32_t *offsets
        const int32_t *neighbours
        const float *couplings
        const float *fields
        const int32_t *order
        const int32_t *colour_offsets
    void trf_ising_colour(size_t, const int32_t *, const int32_t *, int32_t *, int32_t *)
    void ising_sweep(trf_simd, const trf_ising *, size_t, float *, uint64_t *, size_t)

cdef extern from "fields/rbm.h" nogil:
    """
    #define rbm_activate(level, ...) TRF_SIMD_PICK(level, trf_rbm_activate)(__VA_ARGS__)
    #define rbm_sum_out(level, ...) TRF_SIMD_PICK(level, trf_rbm_sum_out)(__VA_ARGS__)
    #define rbm_sweep(level, ...) TRF_SIMD_PICK(level, trf_rbm_sweep)(__VA_ARGS__)
    #define rbm_update(level, ...) TRF_SIMD_PICK(level, trf_rbm_update)(__VA_ARGS__)
    """
    ctypedef struct trf_rbm_layer:
        size_t inputs, outputs, input_stride, output_stride
        const float *weights
        const float *bias
    ctypedef struct trf_rbm_path:
        const float *base
        const double *betas
        double *log_weights
    trf_status rbm_activate(trf_simd, const trf_rbm_layer *, const float *, size_t, float *)
    trf_status rbm_sum_out(trf_simd, const trf_rbm_layer *, const float *, size_t, double *)
    trf_status rbm_sweep(
        trf_simd, const trf_rbm_layer *, const trf_rbm_layer *, const trf_rbm_path *, size_t,
        float *, float *, uint64_t *, size_t,
    )
    trf_status rbm_update(
        trf_simd, float *, size_t, size_t, float, const float *, const float *, size_t
    )


cdef int require_within(values, low, end) except -1:
    array = np.asarray(values)
    return require(((low <= array) & (array < end)).all())


cdef trf_eliminate_limits limits_of(size_t max_table) noexcept:
    return trf_eliminate_limits(max_table, max(<size_t>1 << 27, 8 * max_table))


cdef int check_elimination(trf_status status, trf_eliminate_limits limits) except -1:
    if status == TRF_TOO_LARGE:
        raise InputError(
            f"this graph is too large for exact inference: it needs a table of more than "
            f"max_table={limits.max_cells:,} cells, or more than {limits.max_kept:,} in all; raise "
            "max_table, or approximate by sampling, mean field or pseudo-likelihood"
        )
    return check(status)


cdef class Graph:
    cdef trf_graph graph
    cdef const int32_t[::1] states, scopes
    cdef const int64_t[::1] scope_offsets
    cdef readonly Py_ssize_t cells

    def __cinit__(
        self, const int32_t[::1] states, const int64_t[::1] scope_offsets, const int32_t[::1] scopes
    ):
        require(states.shape[0] > 0 and scope_offsets.shape[0] > 0)
        self.states, self.scope_offsets, self.scopes = states, scope_offsets, scopes
        self.graph.variables, self.graph.factors = states.shape[0], scope_offsets.shape[0] - 1
        self.graph.states, self.graph.scope_offsets = &states[0], &scope_offsets[0]
        self.graph.scopes = &scopes[0] if scopes.shape[0] else NULL
        check(trf_graph_index(&self.graph, scopes.shape[0]))
        self.cells = self.graph.table_offsets[self.graph.factors]

    def __dealloc__(self):
        trf_graph_free(&self.graph)

    def table_offsets(self):
        return np.array(<int64_t[: self.graph.factors + 1]>self.graph.table_offsets)

    cdef const int32_t *checked(self, const int32_t[:, ::1] rows, int lowest) except? NULL:
        require(rows.shape[1] == self.states.shape[0])
        require_within(rows, lowest, np.asarray(self.states))
        return &rows[0, 0] if rows.shape[0] else NULL

    cdef double *cells_of(self, const double[::1] array) except? NULL:
        require(array is None or array.shape[0] == self.cells)
        return <double *>&array[0] if array is not None and self.cells else NULL

    def count(self, const int32_t[:, ::1] rows, const double[::1] weights):
        counts = np.zeros(self.cells)
        cdef const int32_t *first = self.checked(rows, 0)
        cdef double *out = self.cells_of(counts)
        require(weights.shape[0] == rows.shape[0])
        if first:
            with nogil:
                trf_graph_count(&self.graph, first, &weights[0], rows.shape[0], out)
        return counts

    def score(self, tables not None, const int32_t[:, ::1] rows):
        cdef double[::1] scores = np.zeros(rows.shape[0])
        cdef const int32_t *first = self.checked(rows, 0)
        cdef const double *cells = self.cells_of(tables)
        if first:
            with nogil:
                trf_graph_score(&self.graph, cells, first, rows.shape[0], &scores[0])
        return scores.base

    def eliminate(
        self, tables not None, const int32_t[:, ::1] rows, const double[::1] weights=None,
        counts=None, *, size_t max_table,
    ):
        cdef double[::1] log_z = np.zeros(rows.shape[0])
        cdef const int32_t *first = self.checked(rows, -1)
        cdef const double *cells = self.cells_of(tables)
        cdef double *out = self.cells_of(counts)
        cdef trf_eliminate_limits limits = limits_of(max_table)
        cdef trf_status status = TRF_OK
        require(counts is None or (weights is not None and weights.shape[0] == rows.shape[0]))
        if first:
            with nogil:
                status = trf_eliminate_sum(
                    &self.graph, cells, limits, first, rows.shape[0], &log_z[0],
                    &weights[0] if out else NULL, out,
                )
        check_elimination(status, limits)
        return log_z.base

    def complete(self, tables not None, row, Py_ssize_t count, stream, *, size_t max_table):
        cdef int32_t[:, ::1] completed = np.zeros((max(count, 1), self.states.shape[0]), np.int32)
        cdef const int32_t *evidence = self.checked(row[None], -1)
        cdef const double *cells = self.cells_of(tables)
        cdef trf_eliminate_limits limits = limits_of(max_table)
        cdef uint64_t rng = stream or 0
        cdef uint64_t *drawing = NULL if stream is None else &rng
        cdef trf_status status
        cdef int possible
        require(count >= 0)
        with nogil:
            status = trf_eliminate_complete(
                &self.graph, cells, limits, evidence, drawing, count, &completed[0, 0], &possible
            )
        check_elimination(status, limits)
        return completed.base[:count] if possible else None

    def gibbs(
        self, tables not None, const double[::1] betas, int32_t[:, ::1] chains,
        const int32_t[:, ::1] evidence, uint64_t[::1] rngs, double[::1] log_weights=None,
    ):
        cdef int32_t *first = <int32_t *>self.checked(chains, 0)
        cdef const double *cells = self.cells_of(tables)
        cdef Py_ssize_t count = chains.shape[0]
        require(betas.shape[0] > 0 and evidence.shape[1] == chains.shape[1])
        require(0 < count == evidence.shape[0] == rngs.shape[0])
        require(log_weights is None or log_weights.shape[0] == count)
        cdef double *weights = NULL if log_weights is None else &log_weights[0]
        cdef trf_status status
        with nogil:
            status = trf_local_gibbs(
                &self.graph, cells, &betas[0], betas.shape[0] - 1, first, &evidence[0, 0],
                &rngs[0], count, weights,
            )
        check(status)

    def pseudo_likelihood(
        self, tables not None, const int32_t[:, ::1] rows, const double[::1] weights=None,
        gradient=None,
    ):
        cdef double[::1] scores = np.zeros(rows.shape[0])
        cdef const int32_t *first = self.checked(rows, 0)
        cdef const double *cells = self.cells_of(tables)
        cdef double *out = self.cells_of(gradient)
        cdef trf_status status = TRF_OK
        require(gradient is None or (weights is not None and weights.shape[0] == rows.shape[0]))
        if first:
            with nogil:
                status = trf_local_pseudo_likelihood(
                    &self.graph, cells, first, rows.shape[0], &scores[0],
                    &weights[0] if out else NULL, out,
                )
        check(status)
        return scores.base

    def mean_field(self, tables not None, const int32_t[::1] row, double[::1] beliefs):
        cdef const double *cells = self.cells_of(tables)
        cdef trf_status status
        cdef double bound
        require(row.shape[0] == self.states.shape[0])
        require(beliefs.shape[0] == self.graph.state_offsets[self.graph.variables])
        with nogil:
            status = trf_local_mean_field(&self.graph, cells, &row[0], &beliefs[0], &bound)
        check(status)
        return bound


cdef class Spins:
    cdef trf_ising model
    cdef list arrays

    def __cinit__(self, couplings, fields, free):
        spins = len(fields)
        require(couplings.format == "csr" and couplings.shape == (spins, len(free)) == (spins,) * 2)
        couplings.check_format()
        self.arrays = []
        self.model.spins = spins
        self.model.offsets = <int32_t *>self.keep(couplings.indptr, np.int32)
        self.model.neighbours = <int32_t *>self.keep(couplings.indices, np.int32)
        self.model.couplings = <float *>self.keep(couplings.data, np.float32)
        self.model.fields = <float *>self.keep(fields, np.float32)
        cdef int32_t[::1] scratch = np.zeros(spins, np.int32), colours = np.zeros(spins, np.int32)
        trf_ising_colour(
            spins, self.model.offsets, self.model.neighbours, &scratch[0], &colours[0]
        )
        moving = np.flatnonzero(free)
        sizes = np.bincount(colours.base[moving])
        order = moving[np.argsort(colours.base[moving], kind="stable")]
        self.model.colours = len(sizes)
        self.model.order = <int32_t *>self.keep(order, np.int32)
        self.model.colour_offsets = <int32_t *>self.keep(np.r_[0, sizes.cumsum()], np.int32)

    cdef void *keep(self, values, dtype) except? NULL:
        self.arrays.append(array := np.array(values, dtype))
        return <void *><size_t>array.ctypes.data

    def sweep(self, float[:, ::1] chains, uint64_t[::1] rngs, size_t sweeps):
        cdef trf_simd level = simd_level()
        require(0 < chains.shape[0] == rngs.shape[0] and <size_t>chains.shape[1] == self.model.spins)
        with nogil:
            ising_sweep(level, &self.model, sweeps, &chains[0, 0], &rngs[0], chains.shape[0])


cdef class Machine:
    cdef trf_rbm_layer up, down
    cdef trf_simd level
    cdef const float[:, ::1] weights
    cdef const float[::1] visible_bias, hidden_bias

    def __cinit__(
        self, const float[:, ::1] weights, const float[::1] visible_bias,
        const float[::1] hidden_bias,
    ):
        cdef Py_ssize_t visible = weights.shape[0], hidden = weights.shape[1]
        require(0 < visible == visible_bias.shape[0] and 0 < hidden == hidden_bias.shape[0])
        self.weights, self.visible_bias, self.hidden_bias = weights, visible_bias, hidden_bias
        self.up = trf_rbm_layer(visible, hidden, hidden, 1, &weights[0, 0], &hidden_bias[0])
        self.down = trf_rbm_layer(hidden, visible, 1, hidden, &weights[0, 0], &visible_bias[0])
        self.level = simd_level()

    cdef const trf_rbm_layer *layer(self, const float[:, ::1] rows, bint down) except NULL:
        cdef const trf_rbm_layer *layer = &self.down if down else &self.up
        require(<size_t>rows.shape[1] == layer.inputs)
        return layer

    def activate(self, const float[:, ::1] rows):
        cdef const trf_rbm_layer *layer = self.layer(rows, False)
        cdef float[:, ::1] out = np.empty((rows.shape[0], layer.outputs), np.float32)
        cdef trf_status status = TRF_OK
        if rows.shape[0]:
            with nogil:
                status = rbm_activate(self.level, layer, &rows[0, 0], rows.shape[0], &out[0, 0])
        check(status)
        return out.base

    def sum_out(self, const float[:, ::1] rows, *, bint down=False):
        cdef const trf_rbm_layer *layer = self.layer(rows, down)
        cdef double[::1] sums = np.empty(rows.shape[0])
        cdef trf_status status = TRF_OK
        if rows.shape[0]:
            with nogil:
                status = rbm_sum_out(self.level, layer, &rows[0, 0], rows.shape[0], &sums[0])
        check(status)
        return sums.base

    def sweep(
        self, float[:, ::1] visible, float[:, ::1] hidden, uint64_t[::1] rngs, Py_ssize_t sweeps,
        const float[::1] base=None, const double[::1] betas=None, double[::1] log_weights=None,
    ):
        cdef trf_rbm_path path
        cdef trf_rbm_path *annealing = NULL
        cdef trf_status status
        cdef Py_ssize_t count = rngs.shape[0]
        require(0 < count == visible.shape[0] == hidden.shape[0] and sweeps >= 0)
        if base is not None:
            require(base.shape[0] == visible.shape[1] and len(betas) == sweeps + 1)
            require(len(log_weights) == count)
            path = trf_rbm_path(&base[0], &betas[0], &log_weights[0])
            annealing = &path
        cdef const trf_rbm_layer *up = self.layer(visible, False)
        cdef const trf_rbm_layer *down = self.layer(hidden, True)
        with nogil:
            status = rbm_sweep(
                self.level, up, down, annealing, sweeps, &visible[0, 0], &hidden[0, 0], &rngs[0],
                count,
            )
        check(status)


def update_weights(
    float[:, ::1] weights, float keep, const float[:, ::1] visible, const float[:, ::1] hidden
):
    cdef trf_simd level = simd_level()
    cdef trf_status status
    require(0 < visible.shape[0] == hidden.shape[0])
    require(weights.shape[0] == visible.shape[1] and weights.shape[1] == hidden.shape[1])
    with nogil:
        status = rbm_update(
            level, &weights[0, 0], weights.shape[0], weights.shape[1], keep, &visible[0, 0],
            &hidden[0, 0], visible.shape[0],
        )
    check(status)
