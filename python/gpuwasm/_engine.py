"""Devices, and the engine that opens one."""

import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from . import _native

StrPath: TypeAlias = str | os.PathLike[str]
Tier: TypeAlias = Literal["auto", "interpret", "compile"]

# Runs this package's command, however the package was found and whatever the working folder holds.
_START = "import sys; sys.path.append(sys.argv.pop(1)); from gpuwasm.__main__ import main; main()"
PROGRAM = (
    sys.executable or "",
    ["-P", "-c", _START, os.path.dirname(os.path.dirname(os.path.abspath(__file__)))],
)

_owner: int | None = None


def claim_devices() -> None:
    """A fork copies none of a driver's threads, so the child would wait for them for ever."""
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise _native.DeviceError(
            "this process was forked from one that had used gpuwasm; use the start method 'spawn'"
        )


@dataclass(frozen=True, slots=True)
class Device:
    """A device that was found. `id` selects it, and `unusable` says why it cannot be used, if so."""

    id: str
    name: str
    driver: str
    kind: Literal["gpu", "cpu", "simulator"]
    compute_units: int
    memory: int
    unusable: str | None
    emulated_floats: list[str] = field(hash=False)
    """Those of `f32`, `f64` and `fma` that it computes in software, which is as exact and much slower."""


def devices() -> list[Device]:
    """Every device, best first."""
    claim_devices()
    return [Device(*fields) for fields in _native.devices()]


class Engine:
    """An open device, which modules and threads may share.

    Args:
        device: `auto`, `opencl[:N]`, `cuda[:N]`, `cpu`, `sim`, `gpus`, or a list such as `cuda:0,cuda:1`.
            The default is `GPUWASM_DEVICE`, else `auto`.
        tier: `auto` interprets while hot code compiles, and `compile` waits for the compiler.
        threads: Host threads. 0 means `GPUWASM_THREADS`, else `OMP_NUM_THREADS`, else the core count.
        cache_dir: Where built kernels are kept, in place of `GPUWASM_CACHE_DIR` or the user's cache.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        tier: Tier = "auto",
        threads: int = 0,
        cache_dir: StrPath | None = None,
    ) -> None:
        if threads < 0:
            raise ValueError(f"threads is {threads}: expected a count, or 0 for the default")
        claim_devices()
        self._native = _native.Engine(device, tier, threads, cache_dir, PROGRAM)
        self.device = Device(*self._native.device())
        if notice := self._native.fallback_notice():
            warnings.warn(notice, RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        return f"<gpuwasm.Engine on {self.device.id} ({self.device.name})>"
