"""A program that is ready to run, and the loop that feeds its batches."""

import functools
import json
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

from . import _native
from ._engine import Engine, StrPath, Tier, claim_devices
from ._job import Job, Source
from ._outcome import Frame, Outcome, Outcomes, Parcels, Trap

# The jobs, bytes of stdin and seconds of the caller's code at which a parcel of jobs is full.
_PARCEL = (256, 1 << 20, 0.002)


class Options(TypedDict, total=False):
    """The keyword arguments of `map`, which are the command's options. None means the default.

    Sizes are bytes, and `timeout` is seconds. `dir` and `dir_ro` give the host's folders by the guest's path.
    """

    invoke: str | None
    env: Mapping[str, str] | None
    dir: Mapping[str, StrPath] | None
    dir_ro: Mapping[str, StrPath] | None
    seed: int | None
    virtual_clock: bool
    trap_unknown_imports: bool
    max_memory: int | None
    max_stack: int | None
    max_output: int | None
    timeout: float | None
    fuel: int | None
    host_memory: int | None
    lanes: int | None
    unordered: bool
    halt: bool


@functools.cache
def shared_engine(device: str | None = None, tier: Tier = "auto") -> Engine:
    return Engine(device, tier=tier)


class Module:
    """A WebAssembly module, and the kernels that have been built for it. Threads may share it.

    Args:
        source: The path of a `.wasm` or `.wat` file, or its content as bytes.
        engine: The default is one engine, on the best device, for the whole process.
    """

    def __init__(self, source: StrPath | bytes, engine: Engine | None = None) -> None:
        if not isinstance(engine, Engine | None):
            raise TypeError(f"engine must be a gpuwasm.Engine, such as Engine('sim'), not {engine!r:.60}")
        claim_devices()
        self.engine = engine or shared_engine()
        if isinstance(source, (bytes, bytearray, memoryview)):
            self._native = self.engine._native.load_bytes(bytes(source))
        else:
            self._native = self.engine._native.load_file(os.fspath(source))

    def map(
        self, jobs: Iterable[Job], *, progress: bool = False, start: int = 0, **options: Unpack[Options]
    ) -> Outcomes:
        """Runs the jobs, and gives an outcome for each, in order. A job that fails raises nothing.

        Jobs are taken as outcomes are read, a little ahead of the lanes, so they may be endless.

        Args:
            progress: Show a progress bar.
            start: The first job's index. With it, a part of a batch runs as it would among the rest.
            options: See `Options`.
        """
        source = Source(jobs, start)
        return Outcomes(self._run(source, options), progress, source.count)

    def _run(self, source: Source, options: Options) -> Parcels:
        """Bad options are refused here and now, and not when the first outcome is read."""
        claim_devices()
        run = self._native.start(options, source.count)
        parcels = _pump(run, source)
        # Also at exit, where a driver must not be torn down under a running kernel.
        weakref.finalize(parcels, run.close)
        return parcels


def _pump(run: _native.Run, source: Source) -> Parcels:
    labels: dict[int, tuple[str | None, tuple[str, ...]]] = {}
    try:
        while True:
            if run.wants_jobs():
                first = source.next_index
                jobs = source.take(*_PARCEL)
                run.give(first, [(job._args, job._stdin, job._extras) for job in jobs], source.has_ended)
                labels.update(enumerate([(job.id, job._args) for job in jobs], first))
            if (rows := run.take()) is None:
                break
            yield [Outcome(row[0], *labels.pop(row[0]), row[1] and _trap(*row[1]), *row[2:]) for row in rows]
    finally:
        run.close()
    source.check()
    stats: dict[str, Any] | None = json.loads(run.stats() or "null")
    return stats


def _trap(kind: str, address: int | None, frames: list[tuple[Any, ...]]) -> Trap:
    return Trap(kind, address, [Frame(*frame) for frame in frames])
