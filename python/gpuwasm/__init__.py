"""Runs thousands of copies of one WASI program on an OpenCL or CUDA device.

    module = gpuwasm.Module("mc.wasm")
    for outcome in module.map((gpuwasm.Job(args=[s, k]) for s, k in grid), seed=42):
        print(outcome.index, outcome.status, outcome.stdout)

`gpuwasm.dask.map` does the same on a Dask cluster.
"""

from . import dask as dask
from ._engine import Device, Engine, devices
from ._job import Job
from ._module import Module, Options
from ._native import VERSION, DeviceError, Error, ModuleError
from ._outcome import Frame, Outcome, Outcomes, Trap

__version__ = VERSION
__all__ = [
    "Device",
    "DeviceError",
    "Engine",
    "Error",
    "Frame",
    "Job",
    "Module",
    "ModuleError",
    "Options",
    "Outcome",
    "Outcomes",
    "Trap",
    "devices",
]
