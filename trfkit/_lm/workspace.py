"""How training divides the memory that it may use."""

from dataclasses import dataclass, replace

from trfkit._core import checks, memory, parallel
from trfkit._core.errors import InputError
from trfkit._data.spool import Allowance

_USABLE_MEMORY = 0.8  # Of the machine's. The rest is for threads' stacks and for other programs.
_BASE_BYTES = 70 << 20  # Python, NumPy, and a shard that is being read.
_USABLE_SPARE = 0.6  # The allocator keeps some of what is freed.


@dataclass(frozen=True)
class Workspace:
    limit: int
    threads: int
    allowance: Allowance  # For what could wait on disk.
    used: int  # That, and whatever must stay in memory.

    @classmethod
    def of(
        cls, gigabytes: float | None = None, threads: int | None = None, held_share: float = 0.3
    ) -> "Workspace":
        available = memory.available_bytes()
        wanted = _USABLE_MEMORY * available
        if gigabytes is not None:
            wanted = checks.number("memory_limit", gigabytes) * 1e9
        limit = int(min(wanted, available))
        held = int(held_share * limit)
        return cls(limit, parallel.thread_count(threads), Allowance(held), _BASE_BYTES + held)

    @classmethod
    def unlimited(cls) -> "Workspace":
        """A workspace of one thread and no limit, for data that is in memory already."""
        return cls(1 << 62, 1, Allowance(1 << 61), 0)

    @property
    def spare(self) -> int:
        """The bytes for blocks of work."""
        return int(_USABLE_SPARE * (self.limit - self.used))

    def less(self, size: float) -> "Workspace":
        """What is left beside so many bytes. An InputError if they do not fit."""
        if (used := self.used + int(size)) >= self.limit:
            raise self.too_small(used)
        return replace(self, used=used)

    def threads_for(self, size: float) -> int:
        """How many threads can have so many bytes each."""
        self.less(size / _USABLE_SPARE)
        return max(1, min(self.threads, int(self.spare / size) - 1))

    def too_small(self, needed: int) -> InputError:
        return InputError(
            f"training on this text needs at least {needed / 1e9:.2f} GB of memory, and may use "
            f"{self.limit / 1e9:.2f}; raise the limit, or use less text or a smaller vocabulary"
        )
