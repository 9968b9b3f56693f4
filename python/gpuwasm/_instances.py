"""Instances that stay on the device, for a harness to call again and again."""

import json
import weakref
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self, overload

import numpy
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _native
from ._arrays import Rows, Slots
from ._engine import claim_devices
from ._outcome import Outcome, Stats, Trap, from_row


@dataclass(frozen=True, slots=True)
class Results:
    """What one call gave on each instance. The arrays follow the order in which the instances were named.

    `values` has a number for each, which is 0 where the call failed. It has a row for each if the function
    has several results or none, or a record if their types differ. `outcomes` tells all about each call that
    failed or printed, by its instance's index.
    """

    values: NDArray[Any]
    ok: NDArray[numpy.bool_]
    fuel: NDArray[numpy.uint64]
    outcomes: dict[int, Outcome]

    @property
    def traps(self) -> dict[int, Trap]:
        """By the index of each instance that trapped."""
        return {index: outcome.trap for index, outcome in self.outcomes.items() if outcome.trap}


class Instances:
    """From `Module.instantiate`. Each call sees what the last left, and threads that share them take turns.

    Where a method takes numbers, one number goes to all instances, and an array gives one to each.
    `indices` is a list of indices, or a mask such as `~results.ok`.
    """

    def __init__(
        self, module: _native.Module, native: _native.Instances, count: int, imports: object
    ) -> None:
        self._imports = imports
        self._module, self._held, self._all = module, native, numpy.arange(count, dtype=numpy.uint64)
        # Also at exit, where a driver must not be torn down under a running kernel.
        self._close = weakref.finalize(self, native.close)

    def __len__(self) -> int:
        return len(self._all)

    @property
    def _native(self) -> _native.Instances:
        claim_devices()
        return self._held

    def _chosen(self, indices: ArrayLike | None) -> Slots:
        return self._all if indices is None else _arrays.to_indices(indices, len(self))

    def call(self, export: str, *args: ArrayLike) -> Results:
        """Calls an export on every instance. A call that fails raises nothing, and its instance can go on."""
        return self._call(self._all, export, args)

    def call_on(self, indices: ArrayLike, export: str, *args: ArrayLike) -> Results:
        """The same for some of them. An array has a number for each of those."""
        chosen = _arrays.to_indices(indices, len(self))
        if len(numpy.unique(chosen)) < len(chosen):
            raise ValueError("indices name an instance twice")
        return self._call(chosen, export, args)

    def _call(self, chosen: Slots, export: str, args: tuple[ArrayLike, ...]) -> Results:
        (params, results), count = self._module.export_type(export), len(chosen)
        if len(args) != len(params):
            raise TypeError(
                f"{export!r} takes {len(params)} argument(s) ({', '.join(params)}), not {len(args)}"
            )
        for kind in results:
            _arrays.dtype_of(kind, f"a result of {export!r}")
        slots = [
            _arrays.to_slots(arg, kind, count, f"argument {number} of {export!r}")
            for number, (arg, kind) in enumerate(zip(args, params, strict=True), 1)
        ]
        values, ok, fuel, rows = self._native.call(
            self._module, export, chosen.tobytes(), _arrays.columns(count, slots)
        )
        return Results(
            _values(numpy.frombuffer(values, numpy.uint64).reshape(count, len(results)), results),
            numpy.frombuffer(ok, numpy.bool_),
            numpy.frombuffer(fuel, numpy.uint64),
            {row[0]: from_row(row, None, ()) for row in rows},
        )

    def _ranges(self, chosen: Slots, address: ArrayLike, sizes: Slots) -> bytes:
        addresses = _arrays.to_slots(address, "i32", len(chosen), "the addresses")
        return _arrays.columns(len(chosen), [chosen, addresses, sizes])

    def write(self, address: ArrayLike, rows: Rows, *, indices: ArrayLike | None = None) -> None:
        """Gives each instance its row of a 2-D array, its item of a list of bytes, or the same bytes.

        The writes travel with the next call or read. If any is out of bounds, none is made.
        """
        chosen = self._chosen(indices)
        data, lengths = _arrays.join_rows(rows, len(chosen))
        self._native.write(self._ranges(chosen, address, lengths), data)

    @overload
    def read(
        self, address: ArrayLike, size: int, *, indices: ArrayLike | None = None
    ) -> NDArray[numpy.uint8]: ...
    @overload
    def read(
        self, address: ArrayLike, size: NDArray[Any] | list[int], *, indices: ArrayLike | None = None
    ) -> list[bytes]: ...
    def read(
        self, address: ArrayLike, size: ArrayLike, *, indices: ArrayLike | None = None
    ) -> NDArray[numpy.uint8] | list[bytes]:
        """One size gives an array with a row for each instance. An array of sizes gives a list of bytes."""
        chosen = self._chosen(indices)
        sizes = _arrays.sizes_to_slots(size, len(chosen))
        content = self._native.read(self._ranges(chosen, address, sizes), sizes.ndim == 0)
        if isinstance(content, list):
            return content
        return numpy.frombuffer(content, numpy.uint8).reshape(len(chosen), int(sizes))

    def global_(self, name: str) -> NDArray[Any]:
        """Each instance's value of an exported global."""
        kind = self._module.global_type(name)
        _arrays.dtype_of(kind, f"the global {name!r}")
        return _arrays.from_slots(numpy.frombuffer(self._native.globals(name), numpy.uint64), kind)

    def memory_size(self) -> NDArray[numpy.uint64]:
        """The bytes in each instance's memory."""
        return numpy.frombuffer(self._native.memory_sizes(), numpy.uint64)

    def snapshot(self) -> None:
        """Makes each instance's present state the one that `reset` goes back to."""
        self._native.snapshot()

    def reset(self) -> None:
        """Takes every instance back to the last snapshot, or else to its state after instantiation."""
        self._native.reset(self._all.tobytes())

    def reset_on(self, indices: ArrayLike) -> None:
        """The same for some of them."""
        self._native.reset(_arrays.to_indices(indices, len(self)).tobytes())

    def settle(self) -> None:
        """Waits until the code that calls have shown to be hot is compiled."""
        self._native.settle()

    def take_stats(self) -> Stats:
        """What `--stats-json` writes, for the calls and reads since this was last called."""
        stats: Stats = json.loads(self._native.take_stats())
        return stats

    def close(self) -> None:
        """Frees the instances, as dropping them does."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def _values(slots: Slots, kinds: list[str]) -> NDArray[Any]:
    if len(kinds) == 1:
        return _arrays.from_slots(slots[:, 0], kinds[0])
    if len(set(kinds)) <= 1:
        return _arrays.from_slots(slots, kinds[0] if kinds else "i32")
    return numpy.rec.fromarrays(
        [_arrays.from_slots(slots[:, place], kind) for place, kind in enumerate(kinds)]
    )
