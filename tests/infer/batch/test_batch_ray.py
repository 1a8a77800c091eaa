"""On a cluster of this machine alone, which listens on the loopback address and asks no other host anything."""

import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from modelio import ModelioError
from tests.helpers.batches import doubled, doubling, numbered, run, values
from tests.helpers.models import contents
from tests.helpers.support import ROOT

pytestmark = pytest.mark.ray

HEAD = """
import sys, ray
node = ray.init("local", num_cpus=2, num_gpus=1, resources={"TPU": 0}, object_store_memory=100 * 2**20,
                include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1], log_to_driver=False)
print(node.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cluster():
    """Ray reads its settings when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this means the loopback address
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        pytest.importorskip("ray.data")
        from modelio.infer.batch import cluster

        yield cluster


@pytest.fixture(scope="module")
def address(cluster):
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:  # short, for socket paths
        # Without this file Ray asks the clouds' metadata servers where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {"HOME": home, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        environment["CUDA_VISIBLE_DEVICES"] = "99"  # no real GPU, whose results would differ in the last digits
        environment["RAY_worker_niceness"] = "0"  # or they starve beside other tests
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD, home], env=environment, cwd=home, **pipes) as head:
            found = head.stdout.readline().strip()
            assert found.startswith("127.0.0.1:")
            yield found


def test_the_command_gives_the_same_files_as_a_local_run(address, tmp_path):
    """Files of very unequal length, images and bad rows. The cluster's GPU is only a number, so this is on the CPU."""
    random, data = np.random.default_rng(0), tmp_path / "data"
    data.mkdir()
    for name, count in {"a": 1, "b": 700, "c": 0, "d": 33}.items():
        np.save(data / f"{name}.npy", random.random((count, 1, 8, 8), "float32"))
    np.save(data / "wrong.npy", numbered(2, 1, 9, 9))
    for number in range(5):
        Image.fromarray(random.integers(0, 255, (9, 9), "uint8")).save(data / f"{number}.png")
    digits = ROOT / "examples" / "digits"
    local = run(digits, data, tmp_path / "local", part_rows=100)
    arguments = [digits, data, "-o", tmp_path / "ray", "--part-rows", "100", "--threads", "1", "--ray", address]
    done = subprocess.run(
        [sys.executable, "-m", "modelio", "batch", *arguments], capture_output=True, text=True, cwd=ROOT
    )
    assert done.stdout == f"{tmp_path / 'ray'}: 739 of 741 rows done\n", done.stderr
    assert contents(tmp_path / "ray").keys() == contents(tmp_path / "local").keys()
    remote = run(digits, data, tmp_path / "ray")
    assert remote.resumed == 741 and list(remote.errors()) == list(local.errors())
    assert list(values(remote, "fetch_name_0").items()) == list(values(local, "fetch_name_0").items())


def test_a_worker_killed_in_the_middle_of_a_part(address, cluster, tmp_path, monkeypatch):
    death, real = tmp_path / "died", cluster._Actor

    class Doomed(real):
        def __call__(self, table):
            made = real.__call__(self, table)
            if pickle.loads(table["part"][0].as_py()).number == 3 and not death.exists():
                death.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return made

    monkeypatch.setattr(cluster, "_Actor", Doomed)
    np.save(tmp_path / "a.npy", numbered(95))
    result = run(doubling((4, 3)), tmp_path / "a.npy", tmp_path / "out", part_rows=10, ray=address)
    assert death.exists() and values(result) == doubled("a.npy", numbered(95))


def test_a_part_that_kills_every_worker_stops_the_job(address, cluster, tmp_path, monkeypatch):
    deaths = tmp_path / "deaths"

    class Doomed(cluster._Actor):
        def _start(self):
            with open(deaths, "a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(cluster, "_Actor", Doomed)
    np.save(tmp_path / "a.npy", numbered(5))
    with pytest.raises(ModelioError, match="died 4 times on part 0"):
        run(doubling(), tmp_path / "a.npy", tmp_path / "out", ray=address)
    assert deaths.read_text() == "xxxx" and not (tmp_path / "out" / "_SUCCESS").exists()


def test_an_address_where_nothing_listens(cluster, tmp_path):
    np.save(tmp_path / "a.npy", numbered(2))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ModelioError, match="Cannot connect to Ray"):
            run(doubling(), tmp_path, tmp_path / "out", ray=f"127.0.0.1:{reserved.getsockname()[1]}")


def test_an_actor_for_each_gpu_or_group_of_cores(cluster):
    nodes = [{"CPU": 16.0, "GPU": 2.0}, {"CPU": 6.0, "GPU": 3.0}, {"CPU": 9.0}, {}]
    assert cluster.pool_for(nodes, "auto", None) == (5, 2, 1)
    assert cluster.pool_for(nodes, "cpu", None) == (4 + 1 + 2, 4, 0)
    assert cluster.pool_for(nodes, "cpu", 8) == (2 + 0 + 1, 8, 0)
    with pytest.raises(ModelioError, match="no GPU"):
        cluster.pool_for(nodes[2:], "cuda", None)
    with pytest.raises(ModelioError, match="lower --threads"):
        cluster.pool_for(nodes, "cpu", 17)
