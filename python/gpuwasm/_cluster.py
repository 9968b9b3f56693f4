"""Cuts a batch into chunks for Dask, which places them, and runs again those that a worker loses."""

import math
import pickle
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import dask.config
from distributed import Client, Future, as_completed

from . import _native
from ._engine import PROGRAM, StrPath, Tier
from ._job import Job, Source, arguments
from ._module import Options, warn
from ._outcome import Outcome, Parcels
from ._worker import Order, Program, Report, run_chunk

# A chunk should take this long, which makes Dask's own milliseconds small.
_CHUNK_SECONDS = 1.0
# Of its input, and as far as that can be foreseen of its output.
_CHUNK_BYTES = 128 << 20
# A few quick jobs say little of the rest.
_MAX_GROWTH = 16
# For each worker thread: one that runs, one that waits there, and one that waits for its turn here.
_CHUNKS_PER_THREAD = 3


def run(
    client: Client, module: StrPath | bytes, source: Source, device: str | None, tier: Tier, options: Options
) -> Parcels:
    """Whatever would stop every job is raised here and now."""
    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("client is asynchronous, and gpuwasm.dask.map needs one that blocks")
    # The simulator loads no driver, and refuses a bad module before it is read whole or sent.
    checker = _native.Engine("sim", tier, 1, None, PROGRAM)
    if isinstance(module, (bytes, bytearray, memoryview)):
        checker.load_bytes(content := bytes(module))
        program = Program("main.wasm", content)
    else:
        checker.load_file(module)
        program = Program(Path(module).name, Path(module).read_bytes())
    client.register_plugin(program, name=program.name)
    # Chunks are sent later, when the caller may have changed its `env` for another batch.
    copied = {name: dict(value) if isinstance(value, Mapping) else value for name, value in options.items()}
    if (args := options.get("args")) is not None:
        copied["args"] = arguments(args)
    chunks = _Chunks(
        client, Order(uuid.uuid4().hex, program.name, device, tier, cast(Options, copied)), source
    )
    # An empty chunk tries the options and the device, and tells how large that is.
    chunks.size = chunks.lanes = chunks.submit(0, []).result().lanes
    return chunks.pump()


class _Chunks:
    def __init__(self, client: Client, order: Order, source: Source) -> None:
        self.client, self.order, self.source = client, order, source
        self.end = math.inf if source.count is None else source.next_index + source.count
        self.size = self.lanes = 1
        self.shown_notices: set[str] = set()
        self.in_flight: list[Future[Report]] = []
        # Dask's `wait` would use the default client, which may be another, or none.
        self.finished = as_completed(loop=client.loop) if order.options.get("unordered") else None

    def submit(self, first: int, jobs: Sequence[Job]) -> "Future[Report]":
        # Dask would advise scattering a large chunk, but what is scattered dies with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 1 << 62}):
            future: Future[Report] = self.client.submit(
                run_chunk, self.order, first, pickle.dumps(jobs), pure=False
            )
        return future

    def fill(self) -> None:
        threads = max(sum(self.client.nthreads().values()), 1)
        while len(self.in_flight) < _CHUNKS_PER_THREAD * threads and not self.source.has_ended:
            first = self.source.next_index
            # Smaller towards the end, so that the workers finish together.
            size = min(self.size, max((self.end - first) / (2 * threads), self.lanes, self.size / 8))
            if jobs := self.source.take(int(size), _CHUNK_BYTES, _CHUNK_SECONDS):
                self.in_flight.append(self.submit(first, jobs))
                if self.finished is not None:
                    self.finished.add(self.in_flight[-1])

    def learn(self, report: Report, jobs: int) -> None:
        self.lanes = max(self.lanes, report.lanes)
        by_time = max(jobs * min(_CHUNK_SECONDS / report.seconds, _MAX_GROWTH), self.lanes)
        self.size = math.ceil(min(by_time, jobs * _CHUNK_BYTES / len(report.outcomes)))

    def pump(self) -> Parcels:
        options = self.order.options
        try:
            self.fill()
            while self.in_flight:
                future = self.in_flight[0] if self.finished is None else next(self.finished)
                report = future.result()
                self.in_flight.remove(future)
                for notice in set(report.notices) - self.shown_notices:
                    self.shown_notices.add(notice)
                    warn(notice, 3)
                outcomes: list[Outcome] = pickle.loads(report.outcomes)
                if options.get("halt") and not all(outcome.ok for outcome in outcomes):
                    self.cancel()
                    yield outcomes
                    return None
                self.learn(report, len(outcomes))
                self.fill()
                yield outcomes
        finally:
            self.cancel()
        self.source.check()
        return None

    def cancel(self) -> None:
        """Dask cancels a task when its last future is released, even if a traceback still holds it."""
        while self.in_flight:
            self.in_flight.pop().release()
