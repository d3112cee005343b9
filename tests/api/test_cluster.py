"""Real schedulers and workers on this machine, in processes that can be killed."""

import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import codedlight
from codedlight import InputError, SinglePixelSetup
from codedlight.api.simulation import demo_capture
from codedlight.learning.model import model_file
from codedlight.run import cluster as module
from codedlight.run.cluster import on_cluster
from codedlight.singlepixel.solvers import batch
from codedlight.singlepixel.specimens import nuclei

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

WITHOUT_CODEDLIGHT = "import sys; sys.modules['codedlight'] = None"
WITHOUT_TORCH = "import sys, unittest.mock as mock; sys.modules['torch'] = mock.Mock()\n"
"""For workers whose tasks need no torch, which takes seconds to import."""
COUNTING = """
from distributed import Scheduler
update, Scheduler.received = Scheduler.update_graph, 0
async def counting(self, *arguments, **keywords):
    graph = keywords.get("expr_ser") or keywords["graph_frames"]
    Scheduler.received += sum(memoryview(part).nbytes for part in getattr(graph, "frames", graph))
    return await update(self, *arguments, **keywords)
Scheduler.update_graph = counting
"""


class Cluster(AbstractContextManager):
    """A scheduler that lacks codedlight. It and its workers run in a folder of their own."""

    def __init__(self, folder):
        self.processes = []
        self.folder, note = folder, folder / "scheduler.json"
        options = ["--port", "0", "--scheduler-file", note, "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start("scheduler", WITHOUT_CODEDLIGHT + COUNTING, *options)
        with distributed.Client(scheduler_file=note, set_as_default=False, timeout=120) as client:
            self.address = client.scheduler.address

    def _start(self, role, prelude, *options):
        program = f"{prelude}\nfrom distributed.cli.dask_{role} import main; main()"
        line = [sys.executable, "-c", program, *options, "--host", "127.0.0.1", "--no-dashboard"]
        patience = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
        process = subprocess.Popen(
            line, cwd=self.folder, env=os.environ | patience, stderr=subprocess.DEVNULL
        )
        self.processes.append(process)
        return process

    def kill(self, processes):
        for process in processes:
            process.kill()
            process.wait()

    def __exit__(self, *error):
        self.kill(self.processes)

    def worker(self, prelude=""):
        return self._start("worker", prelude, self.address, "--nthreads", "1", "--no-nanny")

    def client(self):
        return distributed.Client(self.address, set_as_default=False)

    def received(self):
        with self.client() as client:
            return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.received)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(module, "NO_WORKERS_S", 120)
    monkeypatch.setattr(module, "POLL_S", 0.05)


@pytest.fixture(scope="module")
def staffed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.worker()
        yield cluster


@pytest.fixture(scope="module")
def unstaffed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def empty(unstaffed):
    """A cluster whose workers are the test's own."""
    yield unstaffed
    unstaffed.kill(unstaffed.processes[1:])


@pytest.fixture(scope="module")
def scan():
    """A setup with dark and flat images, and eight tiles' frames."""
    capture = demo_capture("fpm")
    count, random = capture.setup.frame_count, np.random.default_rng(0)
    dark, flat = random.uniform(0, 1, (count, 32, 32)), random.uniform(0.99, 1, (32, 32))
    frames = capture.setup.frames.replace(dark_array=dark, flat_array=flat)
    series = np.stack([capture.data[:, at : at + 32, :32] for at in range(0, 64, 8)])
    return capture.setup.replace(frames=frames), series


def test_tiles_come_back_the_same_and_their_setup_is_sent_once(staffed, scan):
    (setup, series), before = scan, staffed.received()
    here, there = (
        codedlight.prepare(setup, quality="fast", scheduler=at)(series)
        for at in (None, staffed.address)
    )
    np.testing.assert_array_equal(there.image, here.image)
    assert 1 < (staffed.received() - before - series.nbytes) / setup.frames.dark_array.nbytes < 2


def test_frames_come_back_the_same_and_their_patterns_are_sent_once(staffed, monkeypatch):
    patterns = np.random.default_rng(0).normal(size=(60, 32, 32)).astype(np.float32)
    setup = SinglePixelSetup(image={"shape": (32, 32)}, patterns={"array": patterns})
    capture = codedlight.simulate(setup, nuclei(8, (32, 32), diameter_px=9), photons=1e4)
    monkeypatch.setattr(batch, "BATCH_PIXELS", 32 * 32)
    before = staffed.received()
    here, there = (
        codedlight.reconstruct(capture, method="linear", scheduler=at)
        for at in (None, staffed.address)
    )
    np.testing.assert_array_equal(there.image, here.image)
    assert 1 < (staffed.received() - before) / patterns.nbytes < 2


def test_a_spectral_movie_under_cycling_patterns_comes_back_the_same(staffed):
    setup = SinglePixelSetup(
        image={"shape": (32, 32)},
        patterns={"family": "hadamard", "shape": (16, 16), "count": 96, "per_frame": 32},
        axes={"names": ["t", "c"], "wavelengths_nm": [500, 600]},
    )
    movie = np.stack([nuclei(2, (32, 32), diameter_px=9)] * 6)
    capture = codedlight.simulate(setup, movie, photons=1e4)
    here, there = (codedlight.reconstruct(capture, scheduler=at) for at in (None, staffed.address))
    assert there.details["sharing"]["images"] > 0
    np.testing.assert_allclose(there.image, here.image, atol=1e-3 * here.image.max())


def test_workers_get_a_model_whose_file_they_cannot_see(staffed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("mine.safetensors")).write_bytes(model_file("nuclei").read_bytes())
    setup = codedlight.design(SinglePixelSetup(image={"shape": (128, 128)}), count=60, model=path)
    capture = codedlight.simulate(setup, nuclei(1), photons=3000)
    here, there = (
        codedlight.reconstruct(capture, model=path, quality="fast", scheduler=at)
        for at in (None, staffed.address)
    )
    assert not (staffed.folder / path).exists()
    np.testing.assert_allclose(there.image, here.image, atol=1e-4 * here.image.max())
    assert there.provenance["options"] == here.provenance["options"]


def test_workers_keep_nothing_afterwards(staffed):
    def held(dask_worker):
        return len(dask_worker.data) + len(sys.modules["codedlight.run.cluster"]._functions)

    results = on_cluster(partial(pow, 2), [(n,) for n in range(9)], staffed.address)
    with staffed.client() as client:
        assert next(results) == 1
        assert sum(client.run(held).values()) >= 2
        results.close()
        for _ in range(600):
            if not (left := sum(client.run(held).values())):
                break
            time.sleep(0.05)
    assert left == 0


def test_a_device_that_a_worker_lacks_is_named(staffed):
    with pytest.raises(InputError, match=r"Dask worker on .*device 'cuda:99' cannot be used"):
        list(on_cluster(abs, [(1,)], staffed.address, "cuda:99"))


def test_a_late_worker_takes_over_from_the_only_one_that_had_the_setup(empty):
    first = empty.worker(WITHOUT_TORCH)
    results = on_cluster(os.getpid, [()] * 9, empty.address)
    assert next(results) == first.pid
    first.kill()
    second = empty.worker(WITHOUT_TORCH)
    rest = list(results)
    assert (len(rest), rest[-1]) == (8, second.pid)


def test_a_scheduler_with_no_workers_is_named(empty, monkeypatch, cli, demo, tmp_path):
    monkeypatch.setattr(module, "NO_WORKERS_S", 0.2)
    out = tmp_path / "out.ome.tif"
    ran = cli("reconstruct", demo / "single-pixel", "-o", out, "--scheduler", empty.address)
    assert ran.code == 2
    assert "no running worker" in " ".join(ran.err.split())
    assert not out.exists()


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_tiles_done_before_the_cluster_dies_are_kept(scan, tmp_path, monkeypatch, victim):
    (setup, series), out = scan, tmp_path / "out.ome.tif"
    prepare = partial(codedlight.prepare, setup, method="bright-field")
    with Cluster(tmp_path) as cluster:
        processes = {"worker": cluster.worker(), "scheduler": cluster.scheduler}

        def kill(stage, done, total):
            if stage == "tiles" and done == 3:
                monkeypatch.setattr(module, "NO_WORKERS_S", 0.2)
                processes[victim].kill()

        cause = {"worker": "no running worker", "scheduler": "stopped answering"}[victim]
        with pytest.raises(InputError, match=cause):
            prepare(scheduler=cluster.address)(series, out=out, progress=kill)
    resumed = prepare()(series, out=out)
    assert any(note.startswith(("Resumed with 3", "Resumed with 4")) for note in resumed.notes)
    np.testing.assert_array_equal(resumed.image, prepare()(series).image)


def test_a_task_that_kills_each_worker_is_given_up(empty):
    empty.worker(WITHOUT_TORCH), empty.worker(WITHOUT_TORCH)
    with pytest.raises(InputError, match="keeps killing"):
        list(on_cluster(os._exit, [(1,)], empty.address))


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        (WITHOUT_CODEDLIGHT, "No module named 'codedlight"),
        ("import codedlight; codedlight.__version__ = '0.0.1'", "it has codedlight 0.0.1"),
    ],
    ids=["none", "another"],
)
def test_a_worker_without_this_codedlight_is_refused(empty, prelude, cause):
    empty.worker(WITHOUT_TORCH + prelude)
    with pytest.raises(InputError, match=f"{cause}.*Install codedlight {codedlight.__version__}"):
        list(on_cluster(abs, [(1,)], empty.address))


@pytest.mark.parametrize("kind", ["closed", "silent", "web", "worker", "no address"])
def test_what_is_not_a_scheduler_is_refused(staffed, monkeypatch, kind):
    monkeypatch.setattr(module, "CONNECT_S", 0.3)
    with ExitStack() as servers:
        listener = servers.enter_context(socket.socket())
        listener.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        if kind == "silent":
            listener.listen()
        elif kind == "web":
            web = http.server.ThreadingHTTPServer(
                ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
            )
            threading.Thread(target=servers.enter_context(web).serve_forever, args=[0.01]).start()
            servers.callback(web.shutdown)
            address = f"127.0.0.1:{web.server_port}"
        elif kind == "worker":
            client = servers.enter_context(staffed.client())
            client.wait_for_workers(1, timeout=120)
            (address,) = client.nthreads()
        elif kind == "no address":
            address = address.replace("tcp", "http")
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            list(on_cluster(abs, [(1,)], address))


@pytest.mark.parametrize("options", [{"depths": [-30, 30]}, {"all_in_focus": True}], ids=str)
def test_sections_and_heights_come_back_the_same(staffed, scan, options):
    prepare = partial(codedlight.prepare, scan[0], quality="fast", **options)
    here, there = (prepare(scheduler=at)(scan[1][0]) for at in (None, staffed.address))
    np.testing.assert_array_equal(there.image, here.image)
    np.testing.assert_array_equal(there.height_um, here.height_um)
