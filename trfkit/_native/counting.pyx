"""Records of n-grams and their counts. See src_c/counting/records.h."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from trfkit._native.arrays cimport address, require
from trfkit._native.core cimport check, trf_status


cdef extern from "counting/records.h" nogil:
    enum: TRF_MAX_COLUMNS
    ctypedef struct trf_record_format:
        int32_t columns, key_bits, width, has_place
        int32_t bits[TRF_MAX_COLUMNS]
    ctypedef struct trf_record_pattern:
        int32_t boundary, is_padded
        int32_t distances[TRF_MAX_COLUMNS]
        const int32_t *maps[TRF_MAX_COLUMNS]
    size_t trf_records_pack(
        const trf_record_format *, const trf_record_pattern *, const int32_t *, size_t, uint64_t,
        uint64_t *,
    )
    void trf_records_unpack(const trf_record_format *, const uint64_t *, size_t, int32_t *)
    trf_status trf_records_sort(const trf_record_format *, uint64_t *, size_t *)
    void trf_records_search(
        const trf_record_format *, const uint64_t *, size_t, const uint64_t *, size_t, int, int64_t *
    )


cdef class RecordFormat:
    cdef trf_record_format c
    cdef readonly int width

    def __init__(self, bits, bint has_place):
        require(0 < len(bits) <= TRF_MAX_COLUMNS and 1 <= min(bits) and max(bits) <= 31)
        self.c.columns, self.c.key_bits, self.c.has_place = len(bits), sum(bits), has_place
        for k, size in enumerate(bits):
            self.c.bits[k] = size
        self.width = self.c.width = (self.c.key_bits + 32 * (1 + has_place) + 63) // 64

    cdef uint64_t *start(self, records) except? NULL:
        require(records.shape[1:] == (self.width,))
        return <uint64_t *>address(records, np.uint64)

    def pack(self, const int32_t[::1] stream, distances, maps, bint is_padded, uint64_t place):
        cdef trf_record_pattern pattern
        require(len(stream) > 0 and len(distances) == len(maps) == self.c.columns)
        pattern.boundary, pattern.is_padded = stream[0], is_padded
        for k in range(self.c.columns):
            require(distances[k] >= 0 and (maps[k] is None or len(maps[k]) > pattern.boundary))
            pattern.distances[k] = distances[k]
            pattern.maps[k] = <int32_t *>address(maps[k], np.int32)
        cdef size_t count = len(stream) - 1
        records = np.empty((count, self.width), np.uint64)
        cdef uint64_t *out = self.start(records)
        with nogil:
            count = trf_records_pack(&self.c, &pattern, &stream[0], count, place, out)
        return records[:count]

    def sort(self, records):
        require(records.flags.writeable)
        cdef size_t count = len(records)
        cdef uint64_t *start = self.start(records)
        cdef trf_status status
        with nogil:
            status = trf_records_sort(&self.c, start, &count)
        check(status)
        return records[:count]

    def unpack(self, records):
        cdef size_t count = len(records)
        symbols = np.empty((count, self.c.columns), np.int32)
        cdef const uint64_t *start = self.start(records)
        cdef int32_t *out = <int32_t *>address(symbols, np.int32)
        with nogil:
            trf_records_unpack(&self.c, start, count, out)
        return symbols

    def search(self, records, keys, int bits):
        require(0 < bits <= self.c.key_bits)
        places = np.empty(len(keys), np.int64)
        trf_records_search(
            &self.c, self.start(records), len(records), self.start(keys), len(keys), bits,
            <int64_t *>address(places, np.int64),
        )
        return places
