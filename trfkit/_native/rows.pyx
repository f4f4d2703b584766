"""Python's feature containers, walked once into a sparse matrix with no string made on the way."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport (
    TRF_OK, Lexicon, check, trf_lexicon, trf_lexicon_add, trf_lexicon_find, trf_status,
)

from trfkit._core.errors import InputError


cdef extern from "rows/merge.h" nogil:
    ctypedef struct trf_rows_part:
        const int64_t *offsets
        const int32_t *attributes
        const float *values
        const int32_t *numbers
    void trf_rows_merge(const trf_rows_part *, size_t, size_t, int64_t *, int32_t *, float *)

cdef extern from "rows/queue.h" nogil:
    enum: TRF_QUEUE_ENTRIES
    ctypedef struct trf_name_queue:
        char *bytes
        size_t count, length
    trf_status trf_queue_put(trf_name_queue *, const char *, size_t, float)
    trf_status trf_queue_flush(trf_name_queue *, trf_lexicon *, int, trf_row_buffer *)

cdef enum:
    MAX_DEPTH = 32
    UNNAMED = -2
    MIN_VECTOR = 16  # Fewer numbers are spelt out sooner than their columns are found.
    MAX_VECTORS = 256  # Names that all differ would only fill the memory.


cdef bint are_floats(list items) noexcept:
    for item in items:
        if type(item) is not float:
            return False
    return True


cdef class RowStore:
    def __dealloc__(self):
        trf_rows_free(&self.rows)

    def __len__(self):
        return self.rows.count

    def copy(self):
        offsets = np.zeros(self.rows.count + 1, np.int64)
        offsets[1:] = copied(self.rows.ends, self.rows.count, np.int64)
        entries = offsets[self.rows.count]
        values = copied(self.rows.values, entries, np.float32) if self.rows.values else None
        return offsets, copied(self.rows.attributes, entries, np.int32), values

    def take(self):
        rows = self.copy()
        trf_rows_free(&self.rows)
        return rows


@cython.final
cdef class RowBuilder(RowStore):
    cdef Lexicon lexicon
    cdef bint grow
    cdef trf_name_queue queue
    cdef char *name  # The attribute being spelt; nested keys share its beginning.
    cdef size_t name_capacity
    cdef dict columns  # For each beginning of a name, the attributes of the numbers that follow it.

    def __init__(self, Lexicon lexicon not None, bint grow):
        self.lexicon, self.grow = lexicon, grow
        check(trf_memory_reserve(&self.name, &self.name_capacity, 256, 1))

    def __dealloc__(self):
        free(self.name)
        free(self.queue.bytes)

    cdef int add_plain(self, list items) except -1:
        for item in items:
            if type(item) is dict:
                self.put_dict(item, 0, 0)
            elif type(item) is list:
                self.put_collection(item, 0)
            else:
                return False
            self.close_row()
        return True

    def add_items(self, items):
        self.queue.count = self.queue.length = 0  # An error may have left part of a row.
        for item in items:
            if isinstance(item, dict):
                self.put_dict(item, 0, 0)
            elif isinstance(item, (list, tuple, set, frozenset, np.ndarray)):
                self.put_collection(item, 0)
            elif isinstance(item, Mapping):
                self.put_dict(dict(item), 0, 0)
            elif hasattr(item, "tocsr") and (item.ndim == 1 or item.shape[0] == 1):
                row = item.reshape(1, -1).tocsr()
                for column, value in zip(row.indices.tolist(), row.data.tolist()):
                    self.put(self.spell_number(0, column), value)
            else:
                raise InputError(
                    f"expected a dict of features, a list of names or a row of numbers, "
                    f"not {item!r:.40}"
                )
            self.close_row()

    def add_sparse(
        self, const int64_t[::1] offsets, const int32_t[::1] columns, const double[::1] values,
        Py_ssize_t width,
    ):
        cdef Py_ssize_t row, at
        cdef int32_t[::1] attributes = self.columns_after(0, width)
        for row in range(offsets.shape[0] - 1):
            if not 0 <= offsets[row] <= offsets[row + 1] <= min(columns.shape[0], values.shape[0]):
                raise InputError("the sparse matrix's row offsets are damaged")
            for at in range(offsets[row], offsets[row + 1]):
                if not 0 <= columns[at] < width:
                    raise InputError("the sparse matrix has an entry outside its columns")
                self.put_column(&attributes[0], 0, columns[at], values[at])
            check(trf_rows_close(&self.rows))

    def add_dense(self, const double[:, :] matrix):
        cdef Py_ssize_t row, column
        cdef int32_t[::1] attributes = self.columns_after(0, matrix.shape[1])
        for row in range(matrix.shape[0]):
            for column in range(matrix.shape[1]):
                self.put_column(&attributes[0], 0, column, matrix[row, column])
            check(trf_rows_close(&self.rows))

    cdef columns_after(self, size_t start, Py_ssize_t width):
        """The attributes of at least `width` columns, whose names begin as the present one does."""
        if self.columns is None or len(self.columns) > MAX_VECTORS:
            self.columns = {}
        beginning = self.name[:start]
        attributes = self.columns.get(beginning)
        if attributes is None or len(attributes) <= width:
            attributes = self.columns[beginning] = np.full(width + 1, UNNAMED, np.int32)
        return attributes

    cdef int put_vector(self, const double[::1] vector, size_t start) except -1:
        cdef Py_ssize_t column
        cdef int32_t[::1] attributes = self.columns_after(start, vector.shape[0])
        self.flush()
        for column in range(vector.shape[0]):
            self.put_column(&attributes[0], start, column, vector[column])
        return 0

    cdef int put_dict(self, item, size_t start, int depth) except -1:
        cdef Py_ssize_t position = 0
        cdef PyObject *key
        cdef PyObject *value
        cdef size_t end
        if depth > MAX_DEPTH:
            raise InputError(f"features may be nested {MAX_DEPTH} deep at most")
        while PyDict_Next(item, &position, &key, &value):
            end = self.spell(start, <object>key)
            held = <object>value
            if isinstance(held, (str, bytes)):
                self.put(self.spell(self.colon(end), held), 1)
            elif held is True or held is False:
                self.put(end, held is True)
            elif isinstance(held, (float, int)):
                self.put(end, held)
            elif type(held) is dict:
                self.put_dict(held, self.colon(end), depth + 1)
            elif isinstance(held, (list, tuple, set, frozenset, np.ndarray)):
                self.put_collection(held, self.colon(end))
            elif isinstance(held, Mapping):
                self.put_dict(dict(held), self.colon(end), depth + 1)
            elif isinstance(held, (Real, np.bool_)):
                self.put(end, float(held))
            else:
                raise self.bad_value(end, held)
        return 0

    cdef int put_collection(self, items, size_t start) except -1:
        """Names stand for themselves, and numbers are named by their place."""
        cdef Py_ssize_t place = 0
        if type(items) is list:
            if len(<list>items) >= MIN_VECTOR and are_floats(items):
                return self.put_vector(np.array(items), start)
        elif isinstance(items, np.ndarray):
            if type(items) is np.ndarray and items.ndim == 1 and items.dtype.kind in "biuf":
                if len(items) >= MIN_VECTOR:
                    return self.put_vector(np.ascontiguousarray(items, np.float64), start)
            items = np.atleast_1d(items).tolist()
        elif isinstance(items, (set, frozenset)):
            items = sorted(items, key=str)  # A set's order changes from run to run.
        for item in items:
            if isinstance(item, (str, bytes)):
                self.put(self.spell(start, item), 1)
            elif not isinstance(item, (float, int, Real, np.bool_)):
                raise self.bad_value(self.spell_number(start, place), item)
            elif item != 0:
                self.put(self.spell_number(start, place), float(item))
            place += 1
        return 0

    cdef inline int put_column(
        self, int32_t *attributes, size_t start, Py_ssize_t column, double value
    ) except -1:
        if value == 0:
            return 0
        if not fabs(value) <= FLT_MAX:
            raise self.bad_value(self.spell_number(start, column), value)
        if attributes[column] == UNNAMED:
            attributes[column] = self.number(self.spell_number(start, column))
        if attributes[column] < 0:
            return 0
        cdef trf_status status = trf_rows_put(&self.rows, attributes[column], <float>value)
        return 0 if status == TRF_OK else check(status)

    cdef inline int put(self, size_t length, double value) except -1:
        if not fabs(value) <= FLT_MAX:
            raise self.bad_value(length, value)
        if self.queue.count == TRF_QUEUE_ENTRIES:
            self.flush()
        cdef trf_status status = trf_queue_put(&self.queue, self.name, length, <float>value)
        return 0 if status == TRF_OK else check(status)

    cdef inline int flush(self) except -1:
        return check(trf_queue_flush(&self.queue, &self.lexicon.table, self.grow, &self.rows))

    cdef inline int close_row(self) except -1:
        self.flush()
        return check(trf_rows_close(&self.rows))

    cdef inline int32_t number(self, size_t length) except -2:
        cdef int32_t attribute
        if not self.grow:
            return trf_lexicon_find(&self.lexicon.table, self.name, length)
        check(trf_lexicon_add(&self.lexicon.table, self.name, length, &attribute))
        return attribute

    cdef inline Py_ssize_t spell(self, size_t start, text) except -1:
        """Write `text` into the name at `start`, leaving room for a colon and a number."""
        cdef Py_ssize_t length
        if not isinstance(text, str):
            if not isinstance(text, bytes):
                raise InputError(f"a feature's name must be a string, not {text!r:.40}")
            text = text.decode()
        cdef const char *utf8 = PyUnicode_AsUTF8AndSize(text, &length)
        if start + length + 32 > self.name_capacity:
            check(trf_memory_reserve(&self.name, &self.name_capacity, start + length + 32, 1))
        memcpy(self.name + start, utf8, length)
        return start + length

    cdef inline size_t spell_number(self, size_t start, Py_ssize_t number) noexcept:
        return start + snprintf(self.name + start, 24, "%zd", number)

    cdef inline size_t colon(self, size_t end) noexcept:
        self.name[end] = c":"
        return end + 1

    cdef bad_value(self, size_t length, value):
        return InputError(
            f"feature {self.name[:length].decode()!r:.60} has the value {value!r:.40}; "
            f"give a string or a finite number (below 3e38), or leave the feature out"
        )


def read_plain(items, Lexicon lexicon not None):
    if type(items) is not list:
        return None
    cdef RowBuilder builder = RowBuilder(lexicon, False)
    try:
        return builder if builder.add_plain(items) else None
    except (InputError, UnicodeError, OverflowError):
        return None


def merge(parts, numbers):
    cdef size_t k, count = len(parts), length = len(parts[0][0]) - 1
    entries = sum([len(part[1]) for part in parts])
    offsets, attributes = np.empty(length + 1, np.int64), np.empty(entries, np.int32)
    values = np.empty(entries, np.float32) if any([x[2] is not None for x in parts]) else None
    cdef int64_t *ends = <int64_t *>address(offsets, np.int64)
    cdef int32_t *merged = <int32_t *>address(attributes, np.int32)
    cdef float *amounts = <float *>address(values, np.float32)
    cdef trf_rows_part *views = <trf_rows_part *>malloc(count * sizeof(trf_rows_part))
    if not views:
        raise MemoryError("not enough memory")
    try:
        for k in range(count):
            starts, own, weights = parts[k]
            require(len(starts) == len(offsets) and starts[length] == len(own))
            require(own.max(initial=-1) < len(numbers[k]))
            views[k] = trf_rows_part(
                <int64_t *>address(starts, np.int64), <int32_t *>address(own, np.int32),
                <float *>address(weights, np.float32), <int32_t *>address(numbers[k], np.int32),
            )
        with nogil:
            trf_rows_merge(views, count, length, ends, merged, amounts)
    finally:
        free(views)
    entries = offsets[length]
    return offsets, attributes[:entries], None if values is None else values[:entries]
