"""A real cluster: two worker processes on loopback."""

import asyncio
import itertools
import os
import signal
import threading
import time

import pytest
from conftest import ECHO, GUEST, OPENCL, SAMPLES, TROUBLES, python
from distributed import Client, LocalCluster

import gpuwasm
from gpuwasm import Job, Module


@pytest.fixture(scope="module")
def client():
    options = dict(host="127.0.0.1", protocol="tcp", dashboard_address=None, processes=True)
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(1200))


def running(client):
    """The process of each worker that is in a task."""
    states = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executing_count))
    return [pid for pid, count in states.values() if count]


@pytest.mark.parametrize("device", ["sim", OPENCL])
def test_outcomes_equal_a_local_run_s_with_indices_and_seeds(client, device):
    jobs = [Job(id=f"job {n}" if n % 3 == 0 else None) for n in range(3000)]
    options = dict(invoke="random", seed=42, start=10)
    remote = list(gpuwasm.dask.map(client, GUEST, iter(jobs), device=device, tier="interpret", **options))
    assert remote == list(Module(GUEST).map(jobs, **options))
    assert len({outcome.values for outcome in remote}) == 3000


@pytest.mark.parametrize("module", [ECHO, ECHO.read_bytes()], ids=["path", "bytes"])
def test_guests_see_what_they_would_here(client, module):
    jobs = [Job([n], env={"N": n}, stdin=bytes([n])) for n in range(50)]
    assert list(gpuwasm.dask.map(client, module, jobs, progress=True)) == list(Module(module).map(jobs))


def test_failures_halt_and_unordered(client):
    jobs, options = [Job([n % 4]) for n in range(200)], dict(invoke="end")
    remote = gpuwasm.dask.map(client, TROUBLES, jobs, unordered=True, **options)
    assert sorted(remote, key=lambda outcome: outcome.index) == list(Module(TROUBLES).map(jobs, **options))
    halted = gpuwasm.dask.map(client, TROUBLES, jobs, halt=True, lanes=1, **options)
    assert [outcome.exit_code for outcome in halted] == [0, 3]


def test_each_worker_runs_a_shared_start_once(client, tmp_path):
    jobs = [Job(stdin="index random") for _ in range(600)]
    options = dict(args="add /log x random script".split(), fork_at="stdin", seed=1, dir={"/": tmp_path})
    with pytest.warns(RuntimeWarning, match="drew random bytes") as notices:
        remote = list(gpuwasm.dask.map(client, SAMPLES / "steps.wasm", jobs, **options))
    assert (tmp_path / "log").read_text() in ("x", "xx") and len(notices) == 1
    with pytest.warns(RuntimeWarning):
        assert remote == list(Module(SAMPLES / "steps.wasm").map(jobs, **options))


def test_options_are_those_at_the_call(client):
    env = {"N": "1"}
    remote, local = gpuwasm.dask.map(client, ECHO, [Job()], env=env), Module(ECHO).map([Job()], env=env)
    env["N"] = "2"
    assert list(remote) == list(local)


def test_unordered_needs_no_default_client(client):
    script = f"""
import distributed, gpuwasm
with distributed.Client({client.scheduler.address!r}, set_as_default=False) as client:
    outcomes = gpuwasm.dask.map(client, {str(GUEST)!r}, [gpuwasm.Job()] * 50, unordered=True)
    print(sum(outcome.ok for outcome in outcomes))"""
    finished = python("-c", script)
    assert finished.stdout == "50\n", finished.stderr


def test_an_asynchronous_client_is_refused(client):
    async def attempt():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as other:
            gpuwasm.dask.map(other, GUEST, [])

    with pytest.raises(ValueError, match="asynchronous"):
        asyncio.run(attempt())


def test_a_chunk_waits_for_a_module_that_another_batch_is_still_sending(client, monkeypatch):
    assert eventually(lambda: not running(client))
    register = client.register_plugin

    def late(*args, **options):
        threading.Thread(
            target=lambda: eventually(lambda: running(client)) and register(*args, **options)
        ).start()

    monkeypatch.setattr(client, "register_plugin", late)
    assert next(gpuwasm.dask.map(client, b'(module (func (export "_start")))', [Job()])).ok


def test_each_worker_keeps_the_one_module_that_it_was_sent(client):
    def loaded(dask_worker):
        programs = [plugin for name, plugin in dask_worker.plugins.items() if name.endswith("factor.wasm")]
        return [id(module) for program in programs for module in program._loaded.values()]

    def run():
        jobs = (Job(stdin=str(n)) for n in range(2, 2000))
        assert all(outcome.ok for outcome in gpuwasm.dask.map(client, SAMPLES / "factor.wasm", jobs))
        return client.run(loaded)

    first = run()
    assert [len(modules) for modules in first.values()] == [1, 1]
    assert run() == first


def test_chunks_grow_and_few_are_in_flight(client, monkeypatch):
    assert eventually(lambda: not client.futures)
    submit, in_flight = client.submit, []

    def counted(*args, **options):
        in_flight.append(len(client.futures))
        return submit(*args, **options)

    monkeypatch.setattr(client, "submit", counted)
    with gpuwasm.dask.map(client, GUEST, itertools.repeat(Job())) as outcomes:
        assert sum(outcome.ok for outcome in itertools.islice(outcomes, 10_000)) == 10_000
    assert max(in_flight) <= 6 and len(in_flight) < 100


def test_ctrl_c_frees_the_workers_of_guests_that_never_end(client):
    assert eventually(lambda: not running(client))
    outcomes = gpuwasm.dask.map(client, GUEST, [Job(stdin="~")] * 100)
    interrupt = threading.Thread(
        target=lambda: (eventually(lambda: len(running(client)) == 2), os.kill(os.getpid(), signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        next(outcomes)
    assert eventually(lambda: not running(client))


def test_errors_come_at_the_call_or_after_the_jobs_before_them(client):
    with pytest.raises(FileNotFoundError, match="missing.wasm"):
        gpuwasm.dask.map(client, "missing.wasm", [])
    with pytest.raises(gpuwasm.ModuleError, match='"nope"'):
        gpuwasm.dask.map(client, GUEST, [], invoke="nope")
    with pytest.raises(gpuwasm.DeviceError, match="opencl:99"):
        gpuwasm.dask.map(client, GUEST, [], device="opencl:99")
    outcomes = gpuwasm.dask.map(client, GUEST, (Job(stdin=str(1 / (70 - n))) for n in range(100)))
    assert [next(outcomes).index for _ in range(70)] == list(range(70))
    with pytest.raises(ZeroDivisionError):
        next(outcomes)


def test_a_killed_worker_loses_and_doubles_no_job(client):
    assert eventually(lambda: not running(client))
    jobs = [Job([100]) for _ in range(600)]
    remote = gpuwasm.dask.map(client, SAMPLES / "pbkdf2.wasm", jobs)
    outcomes, victims = [next(remote)], []
    while not victims:
        outcomes.append(next(remote))
        victims = running(client)
    os.kill(victims[0], signal.SIGKILL)
    assert len(outcomes) < 300
    assert outcomes + list(remote) == list(Module(SAMPLES / "pbkdf2.wasm").map(jobs))

    # Its replacement gets the module too.
    assert eventually(lambda: len(client.nthreads()) == 2)
    assert victims[0] not in client.run(os.getpid).values()
    assert all(client.run(lambda dask_worker: any("pbkdf2" in name for name in dask_worker.plugins)).values())
