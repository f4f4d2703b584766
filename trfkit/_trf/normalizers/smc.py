"""Sequential Monte Carlo. See src_c/trf/sampling/particles_simd.c."""

import math

from trfkit._core.progress import Callback
from trfkit._data.cluster import spread
from trfkit._trf import settings
from trfkit._trf.normalizers import exact
from trfkit._trf.normalizers.normalizer import Normalizer, gathered, pooled
from trfkit._trf.run import Run
from trfkit._trf.sampling.particles import grow


def normalize(run: Run, particles: int, callback: Callback | None = None) -> Normalizer:
    """From independent swarms, whose spread gives the error."""
    swarms = max(min(settings.SWARMS, particles), math.ceil(particles / settings.LARGEST_SWARM))
    size = math.ceil(particles / swarms)
    estimates = spread(
        lambda seed: grow(run.field, size, run.lengths.longest, seed).log_z,
        run.seeds.child("smc").take(swarms),
        run.threads,
    )
    log_z, error = pooled(gathered(estimates, swarms, "normalising by SMC", callback))
    log_z[1], error[1] = exact.shortest_log_z(run)[1], 0
    return Normalizer("smc", particles, log_z, error)
