"""What runs on a Dask worker."""

import hashlib
import pickle
import tempfile
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from distributed import Reschedule, WorkerPlugin, get_worker

from ._engine import Device, Tier
from ._job import Source
from ._module import Module, Options, run_batch, shared_engine
from ._native import Batch, Error

# The lanes that keep one compute unit busy, as the library's scheduler reckons them.
_GPU_LANES = 1024
_CPU_LANES = 2
# How long a module may be on its way.
_ARRIVAL_SECONDS = 300
# Nobody tells a worker that a batch has ended, so it keeps the shared starts of this many.
_KEPT_BATCHES = 4

_loading = threading.Lock()


class Program(WorkerPlugin):
    """A module. Dask gives a plugin once to each worker, even to one that joins or restarts later."""

    idempotent = True

    def __init__(self, file_name: str, content: bytes) -> None:
        self.name = f"gpuwasm-{hashlib.sha256(content).hexdigest()[:32]}-{file_name}"
        self._file_name, self._content = file_name, content
        self._loaded: dict[tuple[str | None, Tier], Module] = {}
        # By their orders' names, the one that was used last coming last.
        self._batches: dict[str, Batch] = {}

    def load(self, device: str | None, tier: Tier) -> Module:
        with _loading:
            if (device, tier) not in self._loaded:
                # A guest's argv[0] is the name of the module's file.
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder, self._file_name)
                    path.write_bytes(self._content)
                    self._loaded[device, tier] = Module(path, shared_engine(device, tier))
            return self._loaded[device, tier]

    def batch(self, module: Module, order: "Order") -> Batch:
        """The same for each chunk of a batch, so that its start runs once on this worker."""
        with _loading:
            batch = self._batches.pop(order.name, None) or module._batch(order.options)
            self._batches = dict([*self._batches.items(), (order.name, batch)][-_KEPT_BATCHES:])
            return batch


@dataclass(frozen=True)
class Order:
    """What all chunks of a batch have in common."""

    name: str
    program: str
    device: str | None
    tier: Tier
    options: Options

    def find_program(self) -> Program:
        # Of two batches that register one module at once, Dask lets only the first wait for its arrival.
        plugins, deadline = get_worker().plugins, time.monotonic() + _ARRIVAL_SECONDS
        while (program := plugins.get(self.program)) is None:
            if time.monotonic() > deadline:
                raise Error(f"this worker lacks the plugin {self.program!r}, which holds the module")
            _stop_if_cancelled()
            time.sleep(0.05)
        assert isinstance(program, Program)
        return program


@dataclass(frozen=True)
class Report:
    """A chunk's outcomes, pickled so that Dask does not walk through them, and what sizes the next."""

    outcomes: bytes
    seconds: float
    lanes: int
    notices: list[str]


def _lanes(device: Device) -> int:
    return device.compute_units * (_GPU_LANES if device.kind == "gpu" else _CPU_LANES)


def _stop_if_cancelled() -> None:
    """Dask cannot stop a task's thread, which a guest that never ends would hold for ever."""
    worker = get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise Reschedule


def run_chunk(order: Order, first: int, jobs: bytes) -> Report:
    program = order.find_program()
    module = program.load(order.device, order.tier)
    batch, started, outcomes = program.batch(module, order), time.monotonic(), []
    notices = [batch.notice] if batch.notice else []
    with closing(run_batch(batch, Source(pickle.loads(jobs), first), notices.append)) as parcels:
        for parcel in parcels:
            outcomes += parcel
            _stop_if_cancelled()
    return Report(pickle.dumps(outcomes), time.monotonic() - started, _lanes(module.engine.device), notices)
