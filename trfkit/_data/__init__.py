"""Encoded data in shards: in memory, on disk or on workers. The only importer of Dask."""
