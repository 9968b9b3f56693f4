"""Runs thousands of copies of one WASI program on an OpenCL or CUDA device.

    module = gpuwasm.Module("mc.wasm")
    for outcome in module.map((gpuwasm.Job(args=[s, k]) for s, k in grid), seed=42):
        print(outcome.index, outcome.status, outcome.stdout)

`gpuwasm.dask.map` does the same on a Dask cluster.
"""

from typing import TYPE_CHECKING

from . import dask as dask
from ._engine import Device, Engine, devices
from ._job import Job
from ._module import InstanceOptions, Module, Options
from ._native import VERSION, Caller, DeviceError, Error, ModuleError
from ._outcome import Frame, Outcome, Outcomes, Trap

if TYPE_CHECKING:
    from ._instances import Instances, Results

__version__ = VERSION
__all__ = [
    "Caller",
    "Device",
    "DeviceError",
    "Engine",
    "Error",
    "Frame",
    "InstanceOptions",
    "Instances",
    "Job",
    "Module",
    "ModuleError",
    "Options",
    "Outcome",
    "Outcomes",
    "Results",
    "Trap",
    "devices",
]


def _load(name: str) -> object:
    """These two need NumPy, which the command and `map` should not wait for."""
    if name not in ("Instances", "Results"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _instances

    return getattr(_instances, name)


# Type checkers would take it to mean that every name exists.
if not TYPE_CHECKING:
    __getattr__ = _load
