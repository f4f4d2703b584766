"""Random numbers named by a path, so that resuming needs no generator's state."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Seeds:
    path: tuple[int, ...]

    def child(self, *names: int | str) -> "Seeds":
        numbers = (int.from_bytes(n.encode(), "little") if isinstance(n, str) else n for n in names)
        return Seeds((*self.path, *(number + 1 for number in numbers)))

    def take(self, count: int) -> list[int]:
        """One for each stream that a kernel draws from."""
        return np.random.SeedSequence(self.path).generate_state(count, np.uint64).tolist()

    def generator(self) -> "np.random.Generator":
        return np.random.default_rng(self.path)
