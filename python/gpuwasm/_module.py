"""A program that is ready to run, and the loop that feeds its batches."""

import functools
import json
import operator
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from . import _native
from ._engine import Engine, StrPath, Tier, claim_devices
from ._job import Job, Source, Word, arguments
from ._outcome import Outcomes, Parcels, from_row

if TYPE_CHECKING:
    from ._instances import Instances

# The jobs, bytes of stdin and seconds of the caller's code at which a parcel of jobs is full.
_PARCEL = (256, 1 << 20, 0.002)


class InstanceOptions(TypedDict, total=False):
    """The keyword arguments of `instantiate`, which are the command's options. None means the default.

    Sizes are bytes, and `timeout` is seconds. `dir` and `dir_ro` give the host's folders by the guest's path.
    `imports` gives functions by their module and name. Each takes a `Caller` and the guest's numbers.
    """

    imports: Mapping[tuple[str, str], Callable[..., object]] | None
    init: str | None
    share_start: bool
    args: Sequence[Word] | None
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


class Options(InstanceOptions, total=False):
    """The keyword arguments of `map`: those of `instantiate`, and some that only jobs have."""

    invoke: str | None
    fork_at: Literal["stdin"] | None
    lanes: int | None
    unordered: bool
    halt: bool


def warn(notice: str, stacklevel: int) -> None:
    """Shows a line of the library's, with its options spelled as they are here."""
    for flag, keyword in [("--invoke", "invoke="), ("--fork-at", "fork_at="), ("--init", "init=")]:
        notice = notice.replace(flag, keyword)
    warnings.warn(notice, RuntimeWarning, stacklevel=stacklevel + 1)


def _for_native(options: InstanceOptions) -> dict[str, object]:
    args = options.get("args")
    return {**options, "args": None if args is None else arguments(args)}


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
        batch = self._batch(options)
        if batch.notice:
            warn(batch.notice, 2)
        return Outcomes(run_batch(batch, source, lambda notice: warn(notice, 4)), progress, source.count)

    def instantiate(self, count: int, **options: Unpack[InstanceOptions]) -> "Instances":
        """Makes instances that stay on the device. Each has run its start function and `_initialize`.

        Args:
            options: See `InstanceOptions`. Limits apply to each call.
        """
        # Here, so that the command does not wait for NumPy.
        from ._instances import Instances

        if not 0 <= operator.index(count) < 1 << 63:
            raise ValueError(f"there cannot be {count} instances")
        if for_jobs := options.keys() & (Options.__optional_keys__ - InstanceOptions.__optional_keys__):
            raise TypeError(f"{min(for_jobs)}= is an option of map, and not of instantiate")
        claim_devices()
        # The instances own their host functions, so that the collector sees one that refers back to them.
        given = dict(options.get("imports") or {})
        owned = {key: functools.partial(function) for key, function in given.items() if callable(function)}
        options["imports"] = given | {key: weakref.proxy(function) for key, function in owned.items()}
        native, notices = self._native.instantiate(count, _for_native(options))
        instances = Instances(self._native, native, count, owned)
        for notice in notices:
            warn(notice, 2)
        return instances

    def _batch(self, options: Options) -> _native.Batch:
        """Bad options are refused here and now, and not when the first outcome is read."""
        claim_devices()
        return self._native.batch(_for_native(options))


def run_batch(batch: _native.Batch, source: Source, notify: Callable[[str], object]) -> Parcels:
    run = batch.run(source.count)
    parcels = _pump(run, source, notify)
    # Also at exit, where a driver must not be torn down under a running kernel.
    weakref.finalize(parcels, run.close)
    return parcels


def _pump(run: _native.Run, source: Source, notify: Callable[[str], object]) -> Parcels:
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
            for notice in run.take_notices():
                notify(notice)
            yield [from_row(row, *labels.pop(row[0])) for row in rows]
    finally:
        run.close()
    source.check()
    stats: dict[str, Any] | None = json.loads(run.stats() or "null")
    return stats
