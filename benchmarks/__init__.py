"""Speed, memory and accuracy on real corpora. Run one with `python -m benchmarks.NAME`."""
