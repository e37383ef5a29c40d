"""The CUDA tests and timings in one go: `make gpu-check`. It does not need ripser."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

METHODS = "so,dso,mc,srip,ocnn,mst,eadk,eadc,mma,mhe"
MOST_SECONDS = 570


def stages(device, model, images):
    subject = ["--model", model, "--device", device]
    programs = ["tests/regularizers/test_programs.py", "-k", "not three_cards"]
    timing = ["kernbench", "time", *subject, "--methods", METHODS, "--format", "json"]
    return {
        "tests": ["pytest", "-q", "-p", "no:cacheprovider", "tests/cuda", *programs],
        "routes": ["benchmarks.routes", *subject],
        "steps": [*timing, "--budget", "15", "--compile"],
        "penalties": [*timing, "--penalty-only", "--engine", "both", "--budget", "10"],
        "run": ["benchmarks.whole_run", *subject, "--images", images, "--compile"],
        "epoch": ["benchmarks.usual_loop", *subject, "--images", images, "--rounds", "3"],
        "attach": ["benchmarks.attached", "--device", device, "--budget", "0"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", default="cuda", help="cpu rehearses the script itself")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--images", default="50000")
    parser.add_argument("--stages", help="only these, such as tests,routes; the others keep their results")
    given = parser.parse_args()
    probe = [sys.executable, "-m", "kernbench", "methods", "--device", given.device]
    if status := subprocess.run(probe, stdout=subprocess.DEVNULL).returncode:
        return status
    deadline = time.monotonic() + MOST_SECONDS
    results = json.loads(given.out.read_text()) if given.stages and given.out.exists() else {}
    for name, command in stages(given.device, given.model, given.images).items():
        if given.stages and name not in given.stages.split(","):
            continue
        start = time.monotonic()
        result = results[name] = {"command": "python -m " + " ".join(command), "passed": False}
        try:
            done = subprocess.run(
                [sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True, timeout=max(1, deadline - start)
            )
            output = json.loads(done.stdout) if done.stdout.startswith("{") and name != "attach" else done.stdout
            result.update(passed=done.returncode == 0, output=output)
        except subprocess.TimeoutExpired:
            result["output"] = "out of time"
        result["seconds"] = round(time.monotonic() - start)
        given.out.write_text(json.dumps(results, indent=2))
        print(f"{name}: {'ok' if result['passed'] else 'FAILED'} in {result['seconds']} s", flush=True)
    print(f"The figures are in {given.out}.")
    return int(not all(result["passed"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
