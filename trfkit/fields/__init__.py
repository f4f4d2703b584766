"""Undirected models beside the CRF and the TRF, each with an exact answer to check against."""

from trfkit._core import public as _public
from trfkit.fields._field import MeanField, Selection
from trfkit.fields._ising import Ising
from trfkit.fields._network import MarkovNetwork
from trfkit.fields._rbm import DBN, RBM
from trfkit.fields._sampling import Estimate
from trfkit.fields._tree_crf import TreeCRF
from trfkit.fields._trees import Tree, read_conllu

__all__ = [
    "DBN",
    "RBM",
    "Estimate",
    "Ising",
    "MarkovNetwork",
    "MeanField",
    "Selection",
    "Tree",
    "TreeCRF",
    "read_conllu",
]

_public.publish(__name__, globals().values())
