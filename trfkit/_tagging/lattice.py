"""Where the first release's pickles look for these classes."""

from trfkit._tagging.chain.trellis import Posteriors
from trfkit._tagging.chain.trellis import Trellis as Lattice

__all__ = ["Lattice", "Posteriors"]
