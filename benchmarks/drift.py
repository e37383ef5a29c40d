"""How steady relative time is: `smoke`, several times, beside a busy loop that switches on and off.

python -m benchmarks.drift --runs 5
"""

import argparse
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time


def disturb(longest):
    spells = random.Random(0)
    while True:
        until = time.monotonic() + spells.uniform(0, longest)
        while time.monotonic() < until:
            pass
        time.sleep(spells.uniform(0, longest))


def smoke(folder):
    """By method, its relative time, and its epoch time over base's."""
    command = [sys.executable, "-m", "kernbench", "train", "smoke", "--out", folder, "--format", "json"]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rows"]
    return {row["method"]: (row["relative_time"], row["epoch_seconds"] / rows[0]["epoch_seconds"]) for row in rows[1:]}


def spread(values):
    middle = statistics.median(values)
    return f"{middle:5.2f}, off by up to {max(abs(value / middle - 1) for value in values):4.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--longest", type=float, default=6, help="seconds that a spell, busy or idle, may last")
    parser.add_argument("--out", help="keep the runs in this folder")
    given = parser.parse_args()
    multiprocessing.Process(target=disturb, args=(given.longest,), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        tables = [smoke(f"{given.out or scratch}/{run}") for run in range(given.runs)]
    for method in tables[0]:
        paced, by_epochs = zip(*(table[method] for table in tables), strict=True)
        print(f"{method:5} relative time {spread(paced)}; by epoch times {spread(by_epochs)}")
