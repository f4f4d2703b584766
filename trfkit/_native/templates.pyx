"""Feature templates, and the index of the attributes that they give."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport Lexicon, check, trf_lexicon, trf_status


cdef extern from "Python.h" nogil:
    # Look-ups in constant tables, which need no interpreter.
    uint32_t Py_UNICODE_TOLOWER(uint32_t)
    bint Py_UNICODE_ISUPPER(uint32_t)
    bint Py_UNICODE_ISLOWER(uint32_t)
    bint Py_UNICODE_ISDECIMAL(uint32_t)
    bint Py_UNICODE_ISNUMERIC(uint32_t)
    bint Py_UNICODE_ISALPHA(uint32_t)

cdef extern from "templates/expand.h" nogil:
    enum: TRF_MAX_REACH, TRF_MAX_STEPS
    ctypedef struct trf_span:
        pass
    ctypedef struct trf_template:
        pass
    ctypedef struct trf_macro:
        pass
    ctypedef struct trf_view:
        pass
    ctypedef struct trf_step:
        pass
    ctypedef enum trf_edges:
        pass
    ctypedef struct trf_unicode:
        uint32_t (*lower)(uint32_t) noexcept nogil
        uint32_t (*shape)(uint32_t) noexcept nogil
    ctypedef struct trf_table:
        size_t columns, sequences
        trf_span *fields
        int64_t *starts
    ctypedef struct trf_program:
        const trf_template *templates
        const trf_macro *macros
        const trf_view *views
        const trf_step *steps
        const trf_lexicon *texts
        size_t template_count, view_count
        trf_edges edges
        trf_unicode unicode
    ctypedef struct trf_index:
        uint64_t *keys
        size_t count
    ctypedef struct trf_names:
        char *bytes
        int64_t *ends
        size_t length, count
    trf_status trf_index_extend(trf_index *, const uint64_t *, size_t)
    void trf_index_free(trf_index *)
    trf_status trf_templates_expand(
        const trf_program *, const char *, const trf_table *, trf_index *, trf_names *, int64_t *,
        int32_t *,
    )
    void trf_names_select(const char *, const int64_t *, const int64_t *, size_t, char *)

MAX_REACH = TRF_MAX_REACH
MAX_STEPS = TRF_MAX_STEPS


cdef uint32_t lower(uint32_t code) noexcept nogil:
    return Py_UNICODE_TOLOWER(code)


cdef uint32_t shape(uint32_t code) noexcept nogil:
    if Py_UNICODE_ISUPPER(code):
        return c"X"
    if Py_UNICODE_ISLOWER(code):
        return c"x"
    if Py_UNICODE_ISNUMERIC(code):
        return c"d" if Py_UNICODE_ISDECIMAL(code) else c"n"
    return <uint32_t>c"a" if Py_UNICODE_ISALPHA(code) else code


cdef class Index:
    cdef trf_index index
    cdef trf_names names

    def __init__(self, keys):
        check(trf_index_extend(&self.index, <uint64_t *>address(keys, np.uint64), len(keys)))

    def __dealloc__(self):
        trf_index_free(&self.index)
        free(self.names.bytes)
        free(self.names.ends)

    def keys(self):
        return copied(self.index.keys, self.index.count, np.uint64)

    def new_names(self):
        ends = copied(self.names.ends, self.names.count, np.int64)
        return copied(self.names.bytes, self.names.length, np.uint8), np.concatenate([[0], ends])


cdef class Program:
    cdef trf_program program
    cdef object arrays
    cdef size_t columns

    def __init__(self, templates, macros, views, steps, Lexicon texts not None, int edges):
        self.arrays = templates, macros, views, steps, texts
        self.columns = views[:, 0].max(initial=0) + 1
        self.program.templates = <trf_template *>address(templates, np.int32)
        self.program.macros = <trf_macro *>address(macros, np.int32)
        self.program.views = <trf_view *>address(views, np.int32)
        self.program.steps = <trf_step *>address(steps, np.uint8)
        self.program.template_count, self.program.view_count = len(templates), len(views)
        self.program.texts, self.program.edges = &texts.table, <trf_edges>edges
        self.program.unicode.lower = &lower
        self.program.unicode.shape = &shape

    def expand(self, bytes text not None, fields, starts, Index index not None, bint grow):
        require(fields.shape[1] >= self.columns and starts[len(starts) - 1] == len(fields))
        offsets = np.empty(len(fields) + 1, np.int64)
        attributes = np.empty(len(fields) * self.program.template_count, np.int32)
        cdef trf_table table
        table.columns, table.sequences = fields.shape[1], len(starts) - 1
        table.fields = <trf_span *>address(fields, np.uint32)
        table.starts = <int64_t *>address(starts, np.int64)
        cdef const char *data = text
        cdef int64_t *ends = <int64_t *>address(offsets, np.int64)
        cdef int32_t *numbers = <int32_t *>address(attributes, np.int32)
        cdef trf_names *names = &index.names if grow else NULL
        with nogil:
            status = trf_templates_expand(
                &self.program, data, &table, &index.index, names, ends, numbers
            )
        check(status)
        return offsets, attributes[: offsets[len(fields)]]


def select_names(text, offsets, numbers):
    chosen = np.concatenate([[0], np.diff(offsets)[numbers].cumsum()])
    out = np.empty(chosen[len(numbers)], np.uint8)
    trf_names_select(
        <char *>address(text, np.uint8), <int64_t *>address(offsets, np.int64),
        <int64_t *>address(numbers, np.int64), len(numbers), <char *>address(out, np.uint8),
    )
    return out, chosen
