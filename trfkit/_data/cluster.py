"""Work on the machines of a Dask cluster. See docs/cluster.md.

Everything is a plain task whose inputs the scheduler keeps, so it can redo whatever a lost worker
held. Results are taken in the order of the work, so they do not depend on who did it.
"""

import contextlib
import copy
import itertools
import logging
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from trfkit._core.errors import ClusterError, ParameterError
from trfkit._core.parallel import stream

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
_POLL_SECONDS = 1
_TASKS_PER_STEP = 4  # Each task of a `Replicated` costs a round trip, so more would gain little.

Item = TypeVar("Item")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)
current_cluster = _current.get


@contextlib.contextmanager
def use_cluster(address: str) -> Iterator[None]:
    """Inside this `with` block, long work runs on the workers of the Dask scheduler at `address`.

    That is CRF, MEMM and maxent gradients, TRF chains and normalisers, and tagging and scoring.
    """
    if not isinstance(address, str) or not address.strip():
        raise ParameterError(f"give a scheduler's address, such as tcp://host:8786: {address!r}")
    with contextlib.closing(_connect(address)) as client, _using(Cluster(client)):
        yield


def one_machine() -> contextlib.AbstractContextManager[None]:
    """Inside this `with` block all work stays here, for a method that cannot be divided."""
    return _using(None)


def spread(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    is_small: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """`map` on threads, or on the cluster if one is in use. Each worker gets `work` once.

    Threads answer a small item at once, since a pipe's writer may be waiting for that.
    """
    if (cluster := current_cluster()) is not None:
        return cluster.share(work).map(lambda copy, item: copy(item), items)
    runs = itertools.groupby(items, is_small)
    return (result for small, run in runs for result in stream(work, run, 1 if small else threads))


class Replicated(Generic[Item]):
    """A value that serves many steps of work: itself, or else a copy of it on each worker.

    `changing` gives the arrays of it that change between steps, each with an index into it.
    """

    def __init__(
        self, value: Item, changing: Callable[[Item], Iterable[tuple[Any, Any]]], threads: int
    ) -> None:
        self._value, self._changing, self._threads = value, changing, threads
        self._copies = cluster.share(value) if (cluster := current_cluster()) else None

    def divide(self, work: Callable[[Item, slice, int], Result], count: int) -> list[Result]:
        """`work(value, part, threads)` for consecutive parts of `range(count)`."""
        if self._copies is None:
            return [work(self._value, slice(0, count), self._threads)]
        changing, size = self._changing, -(-count // _TASKS_PER_STEP)
        latest = [array[index] for array, index in changing(self._value)]

        def updated(copy: Item, first: int) -> Result:
            for (array, index), values in zip(changing(copy), latest, strict=True):
                array[index] = values
            return work(copy, slice(first, first + size), 1)

        return list(self._copies.map(updated, range(0, count, size)))


class Portable:
    """Travels without its cached properties, which may hold C's memory and are made again."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


class Cluster:
    """A connection to a scheduler whose workers run the same code as this machine."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._warned: set[str] = set()
        self._check_versions()

    def workers(self) -> dict[str, int]:
        """Each worker's address and threads. Waits a while if there is none."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        with self._failures():
            while not (found := self._client.nthreads()):
                if time.monotonic() > deadline:
                    raise ClusterError("the scheduler has no worker; start one with `dask worker`")
                time.sleep(_POLL_SECONDS / 10)
        return dict(sorted(found.items()))

    def hold(self, makers: Sequence[Callable[[], Any]]) -> "Held":
        """Have each worker make a value, which stays for as long as the result is kept."""
        return self._place([self._upload(make) for make in makers], self.workers())

    def share(self, value: Any) -> "Held":
        """Put a copy of one value on every worker."""
        workers = self.workers()
        return self._place([self._upload(lambda: value)] * len(workers), workers)

    def submit(self, worker: str | None, work: Callable[..., Any], *arguments: Any) -> Any:
        """A task that prefers `worker`, and goes to another if that one is lost."""
        place = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
        with self._failures(), warnings.catch_warnings():
            # Dask would have us scatter large inputs, but those die with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(work, *arguments, pure=False, **place)

    def result(self, task: Any) -> Any:
        """Wait for a task of `_call`, and pass on its warnings, once each."""
        # This is asyncio's, which is not the built-in one before Python 3.11.
        from distributed import TimeoutError as DaskTimeoutError

        with self._failures():
            while True:
                try:
                    result, messages = task.result(_POLL_SECONDS * 10)
                    break
                except DaskTimeoutError:
                    if task.status == "error":  # The work's own timeout, and not the wait's.
                        raise task.exception() from None
                    self.workers()
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                logger.warning(message)
        return result

    def holders(self, places: Sequence[tuple[str, Any]]) -> list[str]:
        """Where each value is: on its own worker, or on the one that took over from that."""
        with self._failures():
            found = self._client.who_has([task for _, task in places])
        return [
            home if home in (has := found.get(task.key) or [home]) else min(has)
            for home, task in places
        ]

    def _upload(self, value: Any) -> Any:
        return self.submit(None, bytes, _packed(value))

    def _place(self, uploads: Sequence[Any], workers: dict[str, int]) -> "Held":
        homes = list(itertools.islice(itertools.cycle(workers), len(uploads)))
        tasks = [
            self.submit(home, _Resident, data) for home, data in zip(homes, uploads, strict=True)
        ]
        return Held(self, list(zip(homes, tasks, strict=True)), sum(workers.values()))

    def _check_versions(self) -> None:
        def installed() -> str:  # Local, so that it runs where trfkit is missing too.
            try:
                from trfkit._data.cluster import installed_code
            except ImportError:
                return "no trfkit, or an old one"
            return installed_code()

        self.workers()
        with self._failures():
            # A function travels as bytecode, which would crash another Python.
            versions = self._client.get_versions()
            machines = {"the scheduler": versions["scheduler"]}
            machines |= {f"the worker {name}": own for name, own in versions["workers"].items()}
            pythons = {name: _python_of(own) for name, own in machines.items()}
            _refuse_others(pythons, _python_of(versions["client"]))
            found = self._client.run(installed, on_error="ignore")
        _refuse_others({f"the worker {name}": code for name, code in found.items()}, installed())

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker:
            raise ClusterError(
                "every worker that tried a task died; give the workers more memory"
            ) from None
        except (CancelledError, ClosedClientError, CommClosedError):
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
        pending: deque[Any] = deque()
        for (worker, value), item in zip(itertools.cycle(self.places), items):
            pending.append(self.cluster.submit(worker, _call, value, _packed((work, item))))
            if len(pending) > 2 * self.threads:
                yield self.cluster.result(pending.popleft())
        while pending:
            yield self.cluster.result(pending.popleft())

    def each(self, work: Callable[[Any, Any], Any], items: Mapping[int, Any]) -> Iterator[Any]:
        """`work(value, item)` in order, for the values that have these numbers.

        A worker with several values gets their tasks in turn. Dask would give a waiting task to
        an idle worker, which would have to make the value again.
        """
        holders, pending = self.cluster.holders(self.places), deque[Any]()
        latest: dict[str, Any] = {}
        for number, item in items.items():
            worker, request = holders[number], _packed((work, item))
            task = _call, self.places[number][1], request, latest.get(worker)
            latest[worker] = self.cluster.submit(worker, *task)
            pending.append(latest[worker])
        while pending:
            yield self.cluster.result(pending.popleft())

    def derive(self, makers: Sequence[Callable[[Any], Any]]) -> "Held":
        """Beside each value, another that is made from it."""
        places = [
            (worker, self.cluster.submit(worker, _Resident, _packed(make), source))
            for worker, (_, source), make in zip(
                self.cluster.holders(self.places), self.places, makers, strict=True
            )
        ]
        return Held(self.cluster, places, self.threads)


class _Resident(Portable):
    """A value on a worker. It travels as the way to make it: from nothing, or from another."""

    def __init__(self, maker: bytes, source: "_Resident | None" = None) -> None:
        self._make, self._source, self._size = _unpacked(maker), source, len(maker)

    @cached_property
    def value(self) -> Any:
        if self._source is None:
            return self._make()
        value = self._make(self._source.value)
        self._source = copy.copy(self._source)  # Without its value, which can then be freed.
        return value

    def __sizeof__(self) -> int:
        return self._size  # This tells Dask to bring tasks to it, and not it to them.


class _Listener(logging.Handler):
    """Keeps the warnings of one thread, to be shown where the user is."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())


@cache  # A worker that was running before an upgrade still has the old code.
def installed_code() -> str:
    """The version, and a digest of the Python source, which tells two commits of it apart."""
    import xxhash

    package = __import__("trfkit")
    files = sorted(Path(package.__path__[0]).rglob("*.py"))
    digest = xxhash.xxh32_hexdigest(b"".join(file.read_bytes() for file in files))
    return f"trfkit {package.__version__} with the source {digest}"


def _python_of(versions: Mapping[str, Any]) -> str:
    return "Python {}.{}".format(*versions["host"]["python"].split("."))


def _refuse_others(found: Mapping[str, str], wanted: str) -> None:
    for machine, has in found.items():
        if has != wanted:
            raise ClusterError(f"{machine} has {has}; install {wanted} there, and restart it")


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            "a cluster needs Dask; install trfkit with its `cluster` extra"
        ) from None

    class Client(distributed.Client):
        def start(self, **options: Any) -> None:
            # Dask's own `timeout` ends once the port accepts, and then it waits for ever.
            super().start(callback_timeout=CONNECT_SECONDS, **options)

    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, distributed.TimeoutError) as error:
        raise ClusterError(
            f"cannot reach a scheduler at {address} ({error}); start one with `dask scheduler`"
        ) from None


@contextlib.contextmanager
def _using(cluster: Cluster | None) -> Iterator[None]:
    token = _current.set(cluster)
    try:
        yield
    finally:
        _current.reset(token)


def _call(resident: _Resident, request: bytes, _after: object = None) -> tuple[Any, list[str]]:
    (work, item), listener = _unpacked(request), _Listener()
    logging.getLogger("trfkit").addHandler(listener)
    try:
        return work(resident.value, item), listener.messages
    finally:
        logging.getLogger("trfkit").removeHandler(listener)


def _packed(value: Any) -> bytes:
    """As bytes, which Dask passes on without searching them for tasks."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _unpacked(data: bytes) -> Any:
    import cloudpickle

    return cloudpickle.loads(data)
