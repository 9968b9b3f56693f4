"""Runs a batch on a Dask cluster. It needs the extra: `pip install 'gpuwasm[dask]'`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from ._engine import StrPath, Tier
from ._job import Job, Source
from ._module import Options
from ._outcome import Outcomes

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["map"]


def map(
    client: "Client",
    module: StrPath | bytes,
    jobs: Iterable[Job],
    *,
    device: str | None = None,
    tier: Tier = "auto",
    progress: bool = False,
    start: int = 0,
    **options: Unpack[Options],
) -> Outcomes:
    """As `Module.map`, with the same outcomes, on the workers of `client`.

    Args:
        module: The path of a module on this machine, or its content. Every other path is a worker's.
        device: As for `Engine`, on each worker. The default is that worker's `GPUWASM_DEVICE`.
        tier: As for `Engine`.
    """
    # Here, so that `import gpuwasm` neither needs Dask nor waits for it.
    from . import _cluster

    source = Source(jobs, start)
    return Outcomes(_cluster.run(client, module, source, device, tier, options), progress, source.count)
