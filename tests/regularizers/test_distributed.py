import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_get_the_gradients_of_one(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(request.config.rootpath)
    command, store = [sys.executable, "-m", "tests.regularizers.ranks"], (tmp_path / "store").as_uri()
    workers = [subprocess.Popen([*command, rank, store], stdout=subprocess.PIPE, text=True) for rank in "01"]
    try:
        passed = [worker.communicate(timeout=180)[0].split()[-5:] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert passed == 2 * [["unused", "unused_and_not_called", "fsdp", "fsdp_reading", "plain"]]
