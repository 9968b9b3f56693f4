"""How jobs ended. Only this package makes these objects, so a release may add fields to them."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self, TypeAlias

Stats: TypeAlias = dict[str, Any]
# Outcomes in parcels, which may be empty, and then the statistics.
Parcels: TypeAlias = Generator[list["Outcome"], None, Stats | None]


@dataclass(frozen=True, slots=True)
class Frame:
    """A place in a guest's code. `offset` is that of the instruction in the binary module.

    `file` and `line` come from DWARF. A frame that is `inlined` shares the offset of the next.
    """

    function: str
    offset: int
    file: str | None
    line: int | None
    inlined: bool


@dataclass(frozen=True, slots=True)
class Trap:
    """What went wrong in a guest. `address` is that of a bad access, and `frames` start at the trap."""

    kind: str
    address: int | None
    frames: list[Frame]


@dataclass(slots=True)
class Outcome:
    """All that one job gave. Two are equal if only their `seconds` differ.

    `status` is `exit`, `trap`, `timeout`, `out_of_fuel`, `output_limit`, `cancelled`, or `error`, with a
    `message`, for a job that the host could not run. `values` are what the function of `invoke` returned.
    """

    index: int
    id: str | None
    args: tuple[str, ...]
    trap: Trap | None
    status: str
    exit_code: int | None
    stdout: bytes
    stderr: bytes
    values: tuple[int | float | None, ...]
    message: str | None
    fuel: int
    seconds: float = dataclasses.field(compare=False)
    memory_limit_hit: bool
    frames_omitted: bool

    @property
    def ok(self) -> bool:
        """Whether the job exited with code 0."""
        return self.exit_code == 0

    def to_dict(self) -> dict[str, Any]:
        """A row for a data frame, with the keys of a results file. Output stays bytes."""
        return {
            "index": self.index,
            "id": self.id,
            "args": list(self.args),
            "ok": self.ok,
            "status": self.status,
            "exit_code": self.exit_code,
            "fuel": self.fuel,
            "seconds": self.seconds,
            "stdout": self.stdout,
            "stderr": self.stderr,
            "values": list(self.values),
            "trap": self.trap and dataclasses.asdict(self.trap),
            "message": self.message,
            "memory_limit_hit": self.memory_limit_hit,
            "frames_omitted": self.frames_omitted,
        }


def from_row(row: tuple[Any, ...], id: str | None, args: tuple[str, ...]) -> Outcome:
    """A row is an outcome as the native module gives it."""
    trap = row[1] and Trap(row[1][0], row[1][1], [Frame(*frame) for frame in row[1][2]])
    return Outcome(row[0], id, args, trap, *row[2:])


class Outcomes(Iterator[Outcome]):
    """A running batch. Closing or dropping it cancels the rest, as does Ctrl-C while it waits."""

    def __init__(self, parcels: Parcels, progress: bool, total: int | None) -> None:
        self._parcels = _with_progress(parcels, total) if progress else parcels
        self._ready: Iterator[Outcome] = iter(())
        self._stats: Stats | None = None

    def __next__(self) -> Outcome:
        while (outcome := next(self._ready, None)) is None:
            try:
                self._ready = iter(next(self._parcels))
            except StopIteration as end:
                self._stats = self._stats or end.value
                raise StopIteration from None
            except BaseException:
                # A traceback would keep the batch alive, and a notebook keeps the last traceback.
                self.close()
                raise
        return outcome

    @property
    def stats(self) -> Stats | None:
        """What `--stats-json` writes, once a local batch has been read to its end."""
        return self._stats

    def close(self) -> None:
        """Cancels the jobs that have not ended."""
        self._ready = iter(())
        self._parcels.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def _with_progress(parcels: Parcels, total: int | None) -> Parcels:
    # Importing it takes longer than importing all of this package.
    from tqdm.auto import tqdm

    with contextlib.closing(parcels), tqdm(total=total, unit="job", miniters=0) as bar:
        while True:
            try:
                parcel = next(parcels)
            except StopIteration as end:
                stats: Stats | None = end.value
                return stats
            bar.update(len(parcel))
            yield parcel
