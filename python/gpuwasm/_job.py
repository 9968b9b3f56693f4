"""The input of one job."""

import numbers
import operator
import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

from ._engine import StrPath

if TYPE_CHECKING:
    from typing_extensions import Buffer

Word: TypeAlias = StrPath | SupportsFloat
_NOT_A_LIST = (str, bytes, dict, set, frozenset)


class Job:
    """One fresh instance of a module, to be run to its end. It copies what it is given.

    Args:
        args: Strings, numbers or paths, after those of the batch. Under `invoke` they are the parameters.
        stdin: Text, which is sent as UTF-8, or any buffer, such as a NumPy array, in C order.
        stdin_file: A file to be its stdin instead.
        env: Variables, over those of the batch. `GPUWASM_INDEX` is set too, unless the job is forked.
        id: Its name. Under a seed, its random bytes then follow the name and `repeat`, not its index.
        repeat: Which repeat of that name it is, from 0.
        files: The host's files that it may read, by the guest's path.
        output_dir: A folder that it may write as `/out`, which is created if it does.
    """

    __slots__ = ("_args", "_stdin", "_extras")

    def __init__(
        self,
        args: Iterable[Word] = (),
        *,
        stdin: "str | Buffer | None" = None,
        stdin_file: StrPath | None = None,
        env: Mapping[str, Word] | None = None,
        id: str | None = None,
        repeat: int = 0,
        files: Mapping[str, StrPath] | None = None,
        output_dir: StrPath | None = None,
    ) -> None:
        self._args = arguments(args)
        self._stdin = b"" if stdin is None else _bytes(stdin)
        self._extras: tuple[Any, ...] | None = None
        if env or files or repeat or id is not None or stdin_file is not None or output_dir is not None:
            if stdin is not None and stdin_file is not None:
                raise ValueError("a job takes stdin or stdin_file, not both")
            if not 0 <= operator.index(repeat) < 1 << 64:
                raise ValueError(f"repeat counts from 0, and cannot be {repeat}")
            self._extras = (
                None if id is None else _word(id),
                repeat,
                [(_word(name), _word(value)) for name, value in dict(env or {}).items()],
                None if stdin_file is None else os.fspath(stdin_file),
                [(_word(guest), os.fspath(host)) for guest, host in dict(files or {}).items()],
                None if output_dir is None else os.fspath(output_dir),
            )

    @property
    def args(self) -> tuple[str, ...]:
        """Its arguments, as the guest gets them."""
        return self._args

    @property
    def id(self) -> str | None:
        """Its name."""
        return self._extras[0] if self._extras else None

    def __repr__(self) -> str:
        return f"<gpuwasm.Job id={self.id!r} args={self._args!r}, {len(self._stdin)} bytes of stdin>"


def arguments(args: Iterable[Word]) -> tuple[str, ...]:
    if isinstance(args, _NOT_A_LIST):
        raise TypeError(f"args must be a list of arguments, not {type(args).__name__}")
    return tuple(map(_word, args))


def _word(value: object) -> str:
    if isinstance(value, str):
        # For a member of an enum of strings, `str` would give its name.
        return str.__str__(value)
    if isinstance(value, (int, float, numbers.Number)):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"expected a string, a number or a path, not {type(value).__name__}: {value!r:.60}")


def _bytes(stdin: "str | Buffer") -> bytes:
    if isinstance(stdin, str):
        return stdin.encode()
    if isinstance(stdin, bytes):
        return stdin
    try:
        view = memoryview(stdin)
    except (TypeError, ValueError) as error:
        raise TypeError(f"stdin must be text, bytes or a buffer such as a NumPy array: {error}") from None
    # In a record's format, each field's name stands between colons.
    if "O" in "".join(view.format.split(":")[::2]):
        raise TypeError("stdin holds Python objects, of which the guest would get only the addresses")
    return view.tobytes()


class Source:
    """The caller's jobs. If they end in an exception, it is kept until those before it have run."""

    def __init__(self, jobs: Iterable[Job], start: int) -> None:
        self.next_index = operator.index(start)
        if not 0 <= self.next_index < 1 << 63:
            raise ValueError(f"start is the first job's index, and cannot be {start}")
        # Not `len`, which a wrapper such as `tqdm` has even around a generator, and which then raises.
        self.count = operator.length_hint(jobs) or None
        self.has_ended = False
        self._error: Exception | None = None
        self._jobs = iter(jobs)

    def take(self, most: int, most_bytes: int, most_seconds: float) -> list[Job]:
        """The next jobs, up to the one that reaches any of these limits."""
        taken = []
        deadline = time.monotonic() + most_seconds
        try:
            for job in self._jobs:
                if not isinstance(job, Job):
                    raise TypeError(f"job {self.next_index} is {type(job).__name__}, not gpuwasm.Job")
                taken.append(job)
                self.next_index += 1
                most_bytes -= len(job._stdin)
                if len(taken) >= most or most_bytes <= 0 or time.monotonic() > deadline:
                    return taken
        except Exception as error:
            self._error = error
        self.has_ended = True
        return taken

    def check(self) -> None:
        if self._error:
            raise self._error
