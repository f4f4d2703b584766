"""A Dask cluster's workers, and the values that they hold. See docs/cluster.md.

Everything is a plain task whose inputs the scheduler keeps, so it can redo whatever a lost worker
held. Results are taken in the order of the work, so they do not depend on who did it.
"""

import contextlib
import copy
import itertools
import logging
import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from trfkit._core.errors import ClusterError
from trfkit._data.cluster import Portable

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
SILENT_SECONDS = 60  # A scheduler that is taking in a large model answers late.
_POLL_SECONDS = 1

logger = logging.getLogger(__name__)


class Cluster:
    """A connection to a scheduler whose workers run the same code as this machine."""

    def __init__(self, client: Any) -> None:
        def installed() -> str:  # Local, so that it runs where trfkit is missing too.
            try:
                from trfkit._data.workers import installed_code
            except ImportError:
                return "no trfkit, or an old one"
            return installed_code()

        self._client = client
        self.workers()
        with self._failures():
            # A function travels as bytecode, which would crash another Python.
            found, python = client.get_versions(), "Python {}.{}".format
            hosts = {"the scheduler": found["scheduler"], **found["workers"]}
            pythons = {at: python(*own["host"]["python"].split(".")) for at, own in hosts.items()}
            _refuse_others(pythons, python(*sys.version_info))
            _refuse_others(client.run(installed, on_error="ignore"), installed())

    def workers(self) -> dict[str, int]:
        """Each worker's address and threads. Waits a while if there is none."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (found := self._ask("ncores")):
            if time.monotonic() > deadline:
                raise ClusterError("the scheduler has no worker; start one with `dask worker`")
            time.sleep(_POLL_SECONDS / 10)
        return dict(sorted(found.items()))

    def hold(self, makers: Sequence[Callable[[], Any]]) -> "Held":
        """Have the workers in turn make a value, which stays for as long as the result is kept."""
        workers = self.workers()
        uploads = {make: self.submit(None, bytes, _packed(make)) for make in set(makers)}
        places = [
            (home, self.submit(home, _Resident, uploads[make]))
            for home, make in zip(itertools.cycle(workers), makers)
        ]
        return Held(self, places, sum(workers.values()))

    def share(self, value: Any) -> "Held":
        """Put a copy of one value on every worker."""
        return self.hold([lambda: value] * len(self.workers()))

    def submit(self, worker: str | None, work: Callable[..., Any], *arguments: Any) -> Any:
        """A task that prefers `worker`, and goes to another if that one is lost."""
        place = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
        with self._failures(), warnings.catch_warnings():
            # Dask would have us scatter large inputs, but those die with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(work, *arguments, pure=False, **place)

    def results(self, tasks: Iterator[Any], ahead: int) -> Iterator[Any]:
        """The results of `_call`'s tasks in order, with `ahead` more submitted meanwhile."""
        pending = deque(itertools.islice(tasks, ahead + 1))
        while pending:
            with self._failures():
                try:
                    result, messages = pending[0].result(_POLL_SECONDS * 10)
                except _dask().TimeoutError:
                    if pending[0].status == "error":  # The work's own timeout, and not the wait's.
                        raise pending[0].exception() from None
                    self.workers()
                    continue
            for message in messages:
                logger.warning(message)
            pending.popleft()
            yield result
            pending.extend(itertools.islice(tasks, 1))

    def located(self, places: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Each value with where it is now: its own worker, or the one that took over from that."""
        found = self._ask("who_has", keys=[task.key for _, task in places])
        return [
            (home if home in (has := found.get(task.key) or [home]) else min(has), task)
            for home, task in places
        ]

    def _ask(self, question: str, **arguments: Any) -> Any:
        """Call the scheduler, with a timeout: one that has hung keeps its connection open."""
        with self._failures(_dask().TimeoutError):
            call = getattr(self._client.scheduler, question)
            return self._client.sync(call, callback_timeout=SILENT_SECONDS, **arguments)

    @contextlib.contextmanager
    def _failures(self, *more: type[Exception]) -> Iterator[None]:
        dask = _dask()
        lost = CancelledError, dask.client.ClosedClientError, dask.comm.CommClosedError, *more
        try:
            yield
        except dask.KilledWorker:
            raise ClusterError(
                "every worker that tried a task died; give the workers more memory"
            ) from None
        except lost:
            raise ClusterError(
                "the scheduler was lost; start it again, and run this again"
            ) from None


@dataclass(frozen=True)
class Held:
    """Values that stay on the workers."""

    cluster: Cluster
    places: list[tuple[str, Any]]  # A worker, and the task that made its value.
    threads: int

    def map(self, work: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """`work(value, item)` in order, with the items dealt to the values in turn."""
        tasks = (
            self.cluster.submit(worker, _call, value, _packed((work, item)))
            for (worker, value), item in zip(itertools.cycle(self.places), items)
        )
        return self.cluster.results(tasks, 2 * self.threads)

    def each(
        self, work: Callable[[Any, Any], Any], items: Mapping[int, Any] | None = None
    ) -> Iterator[Any]:
        """`work(value, item)` in order, for the values that have these numbers, or else for all.

        A worker with several values gets their tasks in turn. Dask would give a waiting task to
        an idle worker, which would have to make the value again.
        """
        places, latest = self.cluster.located(self.places), dict[str, Any]()

        def submit(number: int, item: Any) -> Any:
            (worker, value), request = places[number], _packed((work, item))
            latest[worker] = self.cluster.submit(worker, _call, value, request, latest.get(worker))
            return latest[worker]

        jobs = enumerate(range(len(places))) if items is None else items.items()
        return self.cluster.results(itertools.starmap(submit, jobs), len(places))

    def derive(self, makers: Iterable[Callable[[Any], Any]]) -> "Held":
        """New held values, each made from one of these on the same worker."""
        sources = self.cluster.located(self.places)
        places = [
            (worker, self.cluster.submit(worker, _Resident, _packed(make), source))
            for (worker, source), make in zip(sources, makers, strict=False)
        ]
        return Held(self.cluster, places, self.threads)


class _Resident(Portable):
    """A value on a worker. It travels as the way to make it: from nothing, or from another."""

    def __init__(self, maker: bytes, source: "_Resident | None" = None) -> None:
        self._make, self._source, self._size = pickle.loads(maker), source, len(maker)

    @cached_property
    def value(self) -> Any:
        if self._source is None:
            return self._make()
        value = self._make(self._source.value)
        self._source = copy.copy(self._source)  # Without its value, which can then be freed.
        return value

    def __sizeof__(self) -> int:
        return self._size  # This tells Dask to bring tasks to it, and not it to them.


@cache  # A worker that was running before an upgrade still has the old code.
def installed_code() -> str:
    """The version, and a digest of the Python source, which tells two commits of it apart."""
    import xxhash

    package = __import__("trfkit")
    files = sorted(Path(package.__path__[0]).rglob("*.py"))
    digest = xxhash.xxh32_hexdigest(b"".join(file.read_bytes() for file in files))
    return f"trfkit {package.__version__} with the source {digest}"


def _refuse_others(found: Mapping[str, str], wanted: str) -> None:
    for machine, has in found.items():
        if has != wanted:
            raise ClusterError(f"{machine} has {has}; install {wanted} there, and restart it")


def _dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            "a cluster needs Dask; install trfkit with its `cluster` extra"
        ) from None
    return distributed


@contextlib.contextmanager
def connected(address: str) -> Iterator[Cluster]:
    class Client(_dask().Client):  # type: ignore[misc]
        def start(self, **options: Any) -> None:
            try:
                # Dask's own `timeout` ends once the port accepts, and then it waits for ever.
                super().start(callback_timeout=CONNECT_SECONDS, **options)
            except Exception:
                # Left to the garbage collector, it could close under a lock that it needs.
                self.close()
                raise

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, _dask().TimeoutError) as error:
        raise ClusterError(
            f"cannot reach a scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None
    try:
        yield Cluster(client)
    finally:
        with contextlib.suppress(_dask().TimeoutError):  # A scheduler that has hung takes no leave.
            client.close(CONNECT_SECONDS)


def _call(resident: _Resident, request: bytes, _after: object = None) -> tuple[Any, list[str]]:
    """The work's result, and its warnings, to be shown where the user is."""
    from logging.handlers import BufferingHandler

    (work, item), listener = pickle.loads(request), BufferingHandler(sys.maxsize)
    thread = threading.get_ident()
    listener.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logging.getLogger("trfkit").addHandler(listener)
    try:
        return work(resident.value, item), [record.getMessage() for record in listener.buffer]
    finally:
        logging.getLogger("trfkit").removeHandler(listener)


def _packed(value: Any) -> bytes:
    """The value pickled to bytes, which Dask passes on without searching them for tasks."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value))
