"""Replays the fuzzer's inputs, and fails if the heap keeps growing.

LeakSanitizer cannot tell Python's own caches from leaks, and atheris's hooks keep what they see.
So this runs without either, and reads the address sanitizer's count of the bytes in use.
"""

import ctypes
import gc
import itertools
import logging
import sys
import tempfile
import warnings
from pathlib import Path

from tests.fuzz import parsers

_LARGEST_GROWTH = 256  # Bytes in a whole replay.


def growth(name, inputs, folder):
    allocated = ctypes.CDLL(None)["__sanitizer_get_current_allocated_bytes"]
    allocated.restype = ctypes.c_size_t
    sizes = []
    for _ in range(8):
        for data in inputs:
            parsers.feed(name, data, folder)
        sys._clear_type_cache()  # It keeps the names of the attributes that were looked up.
        gc.collect()
        sizes.append(allocated())
    return min(after - before for before, after in itertools.pairwise(sizes))


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    leaks = False
    for corpus in filter(Path.is_dir, Path("corpus").iterdir()):
        inputs = [path.read_bytes() for path in corpus.iterdir()]
        with tempfile.TemporaryDirectory() as temporary:
            added = growth(corpus.name, inputs, Path(temporary))
        print(f"{corpus.name}: replaying {len(inputs)} inputs adds {added} bytes", flush=True)
        leaks |= added > _LARGEST_GROWTH
    sys.exit(leaks)
