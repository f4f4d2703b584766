"""What every binding shares: statuses, the choice of vector width, and numbers for strings."""

import os

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport uint8_t

from trfkit._core.errors import InputError, ParameterError


cdef extern from "core/simd.h" nogil:
    trf_simd trf_simd_best()

WIDTHS = ("baseline", "avx2", "avx512")


cdef int check(trf_status status) except -1:
    if status == TRF_NO_MEMORY:
        raise MemoryError("not enough memory")
    if status == TRF_INVALID:
        raise InputError("the arrays do not fit together")
    if status == TRF_TOO_LARGE:
        raise InputError("more than 2,147,483,647 items of one kind; use less data or a cut-off")
    if status == TRF_NO_THREAD:
        raise OSError("cannot start a thread; ask for fewer threads")
    return 0


cdef trf_simd simd_level() except *:
    """The widest vectors that the processor has and TRFKIT_SIMD allows."""
    limit = os.environ.get("TRFKIT_SIMD") or "avx512"
    if limit not in WIDTHS:
        raise ParameterError(f"TRFKIT_SIMD is {limit!r}; set it to one of {', '.join(WIDTHS)}")
    return <trf_simd><int>min(WIDTHS.index(limit), <int>trf_simd_best())


def usable_widths():
    return WIDTHS[: <int>simd_level() + 1]


def lexicon_from_arrays(text, offsets):
    """Pickle cannot name a static method of an extension type."""
    return Lexicon.from_arrays(text, offsets)


cdef class Lexicon:
    def __init__(self, strings=()):
        for text in strings:
            self.add(text)

    def __dealloc__(self):
        trf_lexicon_free(&self.table)

    def __len__(self):
        return self.table.count

    def __getitem__(self, Py_ssize_t number):
        cdef size_t length
        if not 0 <= number < <Py_ssize_t>self.table.count:
            raise IndexError(number)
        cdef const char *text = trf_lexicon_text(&self.table, number, &length)
        return text[:length].decode()

    def __iter__(self):
        return (self[number] for number in range(len(self)))

    def __reduce__(self):
        return lexicon_from_arrays, self.to_arrays()

    def add(self, str text not None):
        cdef Py_ssize_t length
        cdef int32_t number
        cdef const char *utf8 = PyUnicode_AsUTF8AndSize(text, &length)
        check(trf_lexicon_add(&self.table, utf8, length, &number))
        return number

    def find(self, str text not None):
        cdef Py_ssize_t length
        cdef const char *utf8 = PyUnicode_AsUTF8AndSize(text, &length)
        return trf_lexicon_find(&self.table, utf8, length)

    def to_arrays(self):
        cdef size_t count = self.table.count
        if count == 0:
            return np.zeros(0, np.uint8), np.zeros(1, np.int64)
        text = np.frombuffer(self.table.bytes[: self.table.offsets[count]], np.uint8)
        return text, np.frombuffer((<char *>self.table.offsets)[: 8 * (count + 1)], np.int64)

    @classmethod
    def from_arrays(cls, const uint8_t[::1] text, const int64_t[::1] offsets):
        cdef Lexicon lexicon = cls()
        cdef int32_t number
        cdef Py_ssize_t i
        cdef bytes joined = bytes(text)
        cdef const char *start = joined
        joined.decode()  # Strings are decoded only when used, which is too late to refuse a file.
        for i in range(offsets.shape[0] - 1):
            if not 0 <= offsets[i] <= offsets[i + 1] <= text.shape[0]:
                raise InputError("a string lies outside its table")
            if start[offsets[i]] & 0xC0 == 0x80 or start[offsets[i + 1]] & 0xC0 == 0x80:
                raise UnicodeError("a character is split between two strings")
            check(trf_lexicon_add(
                &lexicon.table, start + offsets[i], offsets[i + 1] - offsets[i], &number
            ))
            if number != i:
                raise InputError("a string is listed twice")
        return lexicon
