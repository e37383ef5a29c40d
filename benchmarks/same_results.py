"""Whether the working tree gives the same seeded results as a commit, bit for bit.

    python -m benchmarks.same_results main

Run it after a change that should alter no number. Results differ between processors, so both sides are
computed here. The commit's side is kept in the temporary folder for the next time.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUITE = """
dataset: digits
model: resnet8
epochs: 2
batch_size: 250
lr: {0: 0.1, 1: 0.02}
weight_decay: {0: 1e-8, 1: 5e-4}
coefficient: {0: 1e-2, 1: 1e-3}
methods:
  base:
  plain: {method: base, momentum: 0, augment: [], validation: 0.2}
  so:
  dso: {coefficient: {0: 1e-3, 1: 0}}
  mc:
  srip:
  ocnn:
  ph0:
  mst:
  eadk: {layers: [conv, pointwise, linear], target_angle: auto}
  eadc:
  mma:
  mhe:
  literal: {method: eadc, engine: reference, target_angle: auto}
  half: {method: so, precision: bf16, epochs: 1}
  mine: {power: 6}
"""
COMMANDS = {
    "disperse": "disperse --points 7 --methods so,mst,eadk",
    "best points": "disperse --points 17,31 --best --effort 0.3",
    "best lines": "disperse --points 9 --dim 4 --antipodal --best --effort 0.3",
}


def results(source, folder):
    """By name, what the code in `source` computes."""

    def rows(command, *more):
        line = [sys.executable, "-m", "kernbench", *command.split(), *more, "--device", "cpu", "--format", "json"]
        done = subprocess.run(line, cwd=folder, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return json.loads(done.stdout)["rows"]

    (folder / "suite.yaml").write_text(SUITE)
    rows("train suite.yaml --out runs --plugin", str(ROOT / "docs/examples/mine.py"))
    found = {name: rows(command) for name, command in COMMANDS.items()}
    for run in (folder / "runs").iterdir():
        epochs = json.loads((run / "run.json").read_bytes())["epochs"]
        weights = hashlib.sha256((run / "weights.safetensors").read_bytes()).hexdigest()
        found[run.name] = [[[epoch[key] for key in ("loss", "penalty", "top1")] for epoch in epochs], weights]
    return found


def results_at(commit):
    name = subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    kept = Path(tempfile.gettempdir(), f"kernbench-results-{name}-{recipe}.json")
    if not kept.exists():
        with tempfile.TemporaryDirectory() as scratch:
            archive, source = Path(scratch, "source.tar"), Path(scratch, "source")
            subprocess.run(["git", "archive", "--output", archive, name], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, source)
            kept.write_text(json.dumps(results(source, Path(scratch))))
    return json.loads(kept.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    before = results_at(parser.parse_args().commit)
    with tempfile.TemporaryDirectory() as scratch:
        now = results(ROOT, Path(scratch))
    changed = sorted(name for name in before | now if before.get(name) != now.get(name))
    for name in changed:
        print(f"{name}:\n  was {before.get(name)}\n  now {now.get(name)}")
    print(f"{len(changed)} of {len(before | now)} results differ.")
    sys.exit(bool(changed))
