"""What Python and Dask cost: each beside a peer in the same run, with the same jobs and outputs.

Run it from the repository's root, with `make bench-python`. Its arguments name the measurements.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy
import wasmtime
from distributed import Client, LocalCluster

import gpuwasm

COMMAND = "target/release/gpuwasm"
PBKDF2 = "target/samples/pbkdf2.wasm"
FACTOR = "target/samples/factor.wasm"
ROUNDS = 3
BENCH = "target/release/gpuwasm-bench"
HASHER = "bench/guests/hasher.wat"
INSTANCES = 4096


def compare(*contenders: Callable[[], bytes]) -> list[float]:
    """The best time of each. They take turns, and must all print the same."""
    best, printed = [float("inf")] * len(contenders), set()
    for _ in range(ROUNDS):
        for number, contender in enumerate(contenders):
            started = time.perf_counter()
            printed.add(contender())
            best[number] = min(best[number], time.perf_counter() - started)
    if len(printed) != 1 or not printed.pop():
        sys.exit("the outputs differ, or are empty")
    return best


def report(title: str, jobs: int, ours: tuple[str, float], theirs: tuple[str, float]) -> None:
    rates = ", ".join(f"{name} {jobs / seconds:.0f}/s" for name, seconds in (ours, theirs))
    print(f"{title}: {rates}: {theirs[1] / ours[1]:.2f}×", flush=True)


def output(outcomes: Iterable[gpuwasm.Outcome]) -> bytes:
    return b"".join(outcome.stdout for outcome in outcomes)


def load(path: str) -> gpuwasm.Module:
    return gpuwasm.Module(path, gpuwasm.Engine(tier="compile"))


def iterations_for(seconds: float) -> int:
    """The argument with which a job of pbkdf2 takes one core that long."""
    module, trial = load(PBKDF2), [gpuwasm.Job([5000])] * 100
    output(module.map(trial))
    return round(5000 * seconds * len(trial) / sum(outcome.seconds for outcome in module.map(trial)))


def beside_the_command() -> None:
    iterations, jobs = iterations_for(0.001), 8000
    words = [COMMAND, "batch", PBKDF2, str(iterations), "--repeat", str(jobs), "--tier", "compile"]

    def command() -> bytes:
        with tempfile.TemporaryFile() as file:
            subprocess.run(words, stdout=file, stderr=subprocess.DEVNULL, check=True)
            file.seek(0)
            return file.read()

    theirs, ours = compare(
        command, lambda: output(load(PBKDF2).map(gpuwasm.Job([iterations]) for _ in range(jobs)))
    )
    report("Jobs of 1 ms", jobs, ("Python", ours), ("the command", theirs))


class Peer:
    """The wasmtime package in one process of a pool. Its stdin can only be a file."""

    def __init__(self, folder: str) -> None:
        self.engine = wasmtime.Engine()
        linker = wasmtime.Linker(self.engine)
        linker.define_wasi()
        self.linked = linker.instantiate_pre(wasmtime.Module.from_file(self.engine, FACTOR))
        self.stdin, self.stdout = (Path(folder, f"{os.getpid()}.{name}") for name in ("in", "out"))

    def run(self, number: int) -> bytes:
        self.stdin.write_text(f"{number}\n")
        wasi, store = wasmtime.WasiConfig(), wasmtime.Store(self.engine)
        wasi.stdin_file, wasi.stdout_file = str(self.stdin), str(self.stdout)
        store.set_wasi(wasi)
        start = self.linked.instantiate(store).exports(store)["_start"]
        assert isinstance(start, wasmtime.Func)
        start(store)
        store.close()
        return self.stdout.read_bytes()


peer: Peer


def start_peer(folder: str) -> None:
    global peer
    peer = Peer(folder)


def run_peer(number: int) -> bytes:
    return peer.run(number)


def beside_wasmtime() -> None:
    numbers, module = range(2, 30_002), load(FACTOR)
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        multiprocessing.get_context("spawn").Pool(2, initializer=start_peer, initargs=[folder]) as pool,
    ):
        theirs, ours = compare(
            lambda: b"".join(pool.map(run_peer, numbers)),
            lambda: output(module.map(gpuwasm.Job(stdin=f"{number}\n") for number in numbers)),
        )
    report("Tiny jobs", len(numbers), ("Python", ours), ("a pool of wasmtime", theirs))


def hasher_inputs(number: int) -> "numpy.typing.NDArray[numpy.uint32]":
    """A row of 64 bytes for each instance in one round, as `bench/src/instances.rs` makes them."""
    return numpy.arange(16 * INSTANCES, dtype=numpy.uint32).reshape(-1, 16) + numpy.uint32(number << 16)


def on_instances() -> None:
    """Each round resets every instance, writes its input, calls it and reads its result."""
    rounds, instances = 100, load(HASHER).instantiate(INSTANCES)
    inputs = [hasher_inputs(number) for number in range(rounds)]

    def ours(number: int) -> bytes:
        instances.reset()
        instances.write(1024, inputs[number])
        return instances.read(instances.call("hash", 1024, 64).values, 8).tobytes()

    engine = wasmtime.Engine()
    module = wasmtime.Module.from_file(engine, HASHER)

    def theirs(row: bytes) -> bytearray:
        store = wasmtime.Store(engine)
        exports = wasmtime.Instance(store, module, []).exports(store)
        memory, function = exports["memory"], exports["hash"]
        assert isinstance(memory, wasmtime.Memory) and isinstance(function, wasmtime.Func)
        memory.write(store, row, 1024)
        at = function(store, 1024, 64)
        result = memory.read(store, at, at + 8)
        store.close()
        return result

    ours(0)
    instances.settle()
    best = dict.fromkeys(["Python", "Rust", "the wasmtime package"], float("inf"))
    for _ in range(ROUNDS):
        words = [BENCH, "--instances", HASHER, str(INSTANCES), str(rounds)]
        seconds, last = subprocess.run(words, capture_output=True, check=True).stdout.split(b"\n", 1)
        started = time.perf_counter()
        results = [ours(number) for number in range(rounds)]
        between = time.perf_counter()
        expected = b"".join(theirs(row.tobytes()) for row in inputs[-1])
        times = [(between - started) / rounds, float(seconds) / rounds, time.perf_counter() - between]
        if not results[-1] == last == expected:
            sys.exit("the outputs differ")
        best = {name: min(old, new) for (name, old), new in zip(best.items(), times, strict=True)}
    python, *others = best.items()
    for other in others:
        report("Reset, write, call and read", INSTANCES, python, other)


def on_a_cluster() -> None:
    jobs, module = [gpuwasm.Job([iterations_for(0.01)])] * 2000, load(PBKDF2)
    one_core = dict.fromkeys(["GPUWASM_THREADS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"], "1")
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            env=one_core,
        ) as cluster,
        Client(cluster) as client,
    ):
        units = client.run(lambda: gpuwasm.Engine().device.compute_units)
        if list(units.values()) != [1, 1]:
            sys.exit(f"each worker should have one core, but their devices have {units}")
        local, remote = compare(
            lambda: output(module.map(jobs)),
            lambda: output(gpuwasm.dask.map(client, PBKDF2, jobs, tier="compile")),
        )
    report("Jobs of 10 ms", len(jobs), ("two one-core workers", remote), ("one local run", local))


if __name__ == "__main__":
    os.environ["GPUWASM_CACHE_DIR"] = os.path.abspath("target/bench-cache")
    # The local run may have no more cores than the two workers.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ.update(POCL_MAX_PTHREAD_COUNT="2", POCL_CPU_MAX_CU_COUNT="2")
    print(f"On 2 cores; {gpuwasm.devices()[0].name}")
    measurements = {
        "command": beside_the_command,
        "wasmtime": beside_wasmtime,
        "instances": on_instances,
        "dask": on_a_cluster,
    }
    for name in sys.argv[1:] or measurements:
        measurements[name]()
