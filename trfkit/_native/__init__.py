"""Bindings of the C kernels: check shapes, release the GIL, call C, raise on its status."""
