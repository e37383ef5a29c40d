import multiprocessing
import time
from pathlib import Path

import psutil
import pytest

from kernbench.launch import grid, runner, workers
from kernbench.regularizers.methods.plugins import load_file
from kernbench.suite.expansion import load

ENDLESS = "import time, kernbench\nkernbench.register('endless')(lambda weight: time.sleep(600))"


@pytest.mark.parametrize("methods", ["base, endless", "endless, base"])
def test_an_interruption_ends_the_workers_and_no_other_child(tiny, tmp_path, methods):
    plugin = Path(tmp_path, "endless.py")
    plugin.write_text(ENDLESS)
    load_file(plugin)
    suite = load(str(tiny), [f"methods=[{methods}]"])
    jobs = runner.register(grid.plan(suite, tmp_path / "runs", tmp_path, [plugin], ["fp32"], download=False))
    bystander = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(600,))
    bystander.start()
    before = set(psutil.Process().children())

    def interrupt(job, epochs):
        raise KeyboardInterrupt

    try:
        with pytest.raises(KeyboardInterrupt):
            workers.run_on_devices(jobs, ["cpu", "cpu"], interrupt)
        assert bystander.is_alive() and set(psutil.Process().children()) == before
    finally:
        bystander.kill()


def test_a_worker_s_log_escapes_a_label(tiny, tmp_path, capfd):
    tiny.write_text(tiny.read_text() + '  "a\\e[2Jb": {method: base}\n')
    jobs = grid.plan(load(str(tiny)), tmp_path / "runs", tmp_path, [], ["fp32"], download=False)
    workers.run_on_devices(runner.register(jobs[-1:]), ["cpu"], lambda job, epochs: None)
    log = capfd.readouterr().err
    assert "a\\x1b[2Jb seed 0: epoch 1/2" in log and "\x1b" not in log
