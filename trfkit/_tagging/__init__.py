"""Sequence labelling: CRF, MEMM and HMM over one lattice."""
