from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, final

_Program: TypeAlias = tuple[str, list[str]]
_Device: TypeAlias = tuple[str, str, str, Literal["gpu", "cpu", "simulator"], int, int, str | None]

__all__ = ["VERSION", "DeviceError", "Engine", "Error", "Module", "ModuleError", "Run", "command", "devices"]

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
    def start(self, options: Mapping[str, object], expected: int | None) -> Run: ...

@final
class Run:
    def wants_jobs(self) -> bool:
        """Whether `give` may be called."""

    def give(self, first: int, parcel: list[tuple[Any, ...]], is_last: bool) -> None: ...
    def take(self) -> list[tuple[Any, ...]] | None:
        """The outcomes that are ready, or None after the last. It waits a moment, unless jobs are wanted."""

    def stats(self) -> str | None:
        """As JSON, once the batch has run to its end."""

    def close(self) -> None: ...

def devices() -> list[_Device]: ...
def command(words: list[str], program: _Program) -> int: ...
