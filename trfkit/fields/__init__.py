"""Undirected models beside the CRF and the TRF, each with an exact answer to check against."""

from trfkit.fields._chains import Estimate
from trfkit.fields._dbn import DBN
from trfkit.fields._field import MeanField, Selection
from trfkit.fields._ising import Ising
from trfkit.fields._network import MarkovNetwork
from trfkit.fields._rbm import RBM

__all__ = ["DBN", "RBM", "Estimate", "Ising", "MarkovNetwork", "MeanField", "Selection"]
