from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, final

from typing_extensions import Buffer

_Program: TypeAlias = tuple[str, list[str]]
_Device: TypeAlias = tuple[str, str, str, Literal["gpu", "cpu", "simulator"], int, int, str | None, list[str]]

__all__ = [
    "VERSION",
    "Batch",
    "Caller",
    "DeviceError",
    "Engine",
    "Error",
    "Instances",
    "Module",
    "ModuleError",
    "Run",
    "command",
    "devices",
]

VERSION: str

class Error(Exception): ...
class DeviceError(Error): ...
class ModuleError(Error): ...

@final
class Engine:
    def __new__(
        cls,
        device: str | None,
        tier: str,
        threads: int,
        cache_dir: str | PathLike[str] | None,
        program: _Program,
    ) -> Self: ...
    def device(self) -> _Device: ...
    def fallback_notice(self) -> str | None: ...
    def load_file(self, path: str | PathLike[str]) -> Module: ...
    def load_bytes(self, bytes: bytes) -> Module: ...

@final
class Module:
    def batch(self, options: Mapping[str, object]) -> Batch: ...
    def instantiate(self, count: int, options: Mapping[str, object]) -> tuple[Instances, list[str]]:
        """Also gives the lines for the user."""

    def export_type(self, name: str) -> tuple[list[str], list[str]]: ...
    def global_type(self, name: str) -> str: ...

@final
class Batch:
    """Its runs share one start."""

    @property
    def notice(self) -> str | None: ...
    def run(self, expected: int | None) -> Run: ...

@final
class Caller:
    """The job or the instance that has called a host function. It can be used only during that call."""

    @property
    def index(self) -> int | None:
        """It is None in a start that all of them share."""

    @property
    def memory_size(self) -> int: ...
    def read(self, address: int, size: int) -> bytes: ...
    def write(self, address: int, data: Buffer) -> None: ...

@final
class Instances:
    """Each number crosses in 8 bytes. A range is three of them: an index, an address and a length."""

    def call(
        self, module: Module, export: str, indices: bytes, args: bytes
    ) -> tuple[bytearray, bytearray, bytearray, list[tuple[Any, ...]]]:
        """The results, whether each call succeeded, its fuel, and a row for each that failed or printed."""

    def write(self, ranges: bytes, data: bytes) -> None: ...
    def read(self, ranges: bytes, joined: bool) -> bytearray | list[bytes]: ...
    def reset(self, indices: bytes) -> None: ...
    def snapshot(self) -> None: ...
    def globals(self, name: str) -> bytearray: ...
    def memory_sizes(self) -> bytearray: ...
    def settle(self) -> None: ...
    def take_stats(self) -> str: ...
    def close(self) -> None: ...

@final
class Run:
    def wants_jobs(self) -> bool:
        """Whether `give` may be called."""

    def give(self, first: int, parcel: list[tuple[Any, ...]], is_last: bool) -> None: ...
    def take(self) -> list[tuple[Any, ...]] | None:
        """The outcomes that are ready, or None after the last. It waits a moment, unless jobs are wanted."""

    def take_notices(self) -> list[str]: ...
    def stats(self) -> str | None:
        """As JSON, once the batch has run to its end."""

    def close(self) -> None: ...

def devices() -> list[_Device]: ...
def command(words: list[str], program: _Program) -> int: ...
