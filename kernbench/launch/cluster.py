"""What Slurm says of its partitions and its queue."""

import importlib.util
import os
import re
import shutil
import subprocess

from kernbench.errors import InputError, RunError

JOB_NAME = "kernbench"


def choose_device(requested: str, partition: str | None) -> str:
    """The submitting machine may have no GPU of its own, so `auto` asks the partition that the jobs will go to."""
    if importlib.util.find_spec("submitit") is None:
        raise InputError('--launcher slurm needs submitit. In the checkout, run: pip install ".[slurm]"')
    if not (shutil.which("sbatch") and shutil.which("sinfo")):
        raise InputError("Slurm's sbatch is not on the PATH. Submit from a login node, or use --launcher local.")
    if requested not in ("auto", "cpu", "cuda"):
        raise InputError(f"Slurm hands out the GPUs itself. Use --device cuda or cpu, not {requested!r}.")
    partition = partition or os.environ.get("SBATCH_PARTITION")
    nodes = _ask("sinfo", "--noheader", "--format=%P %G", f"--partition={partition}" if partition else "--all")
    if nodes.returncode or not nodes.stdout.strip():
        raise InputError(f"Slurm has no such nodes. Check --partition against `sinfo`. {nodes.stderr}".strip())
    if requested != "auto":
        return requested
    lines = [line.strip().partition(" ") for line in nodes.stdout.splitlines()]
    offered = [resources for name, _, resources in lines if partition or name.endswith("*")]
    if not offered:
        raise InputError("Slurm has no default partition. Give --partition, with a name from `sinfo`.")
    return "cuda" if any(re.search(r"(^|,)\s*gpu\b", resources) for resources in offered) else "cpu"


def queued() -> set[str]:
    """The IDs of this user's jobs that wait or run, with each task of an array on its own."""
    queue = _ask("squeue", "--noheader", "--me", "--all", "--array", f"--name={JOB_NAME}", "--format=%i")
    if queue.returncode:
        raise RunError(f"squeue failed, so it is unknown which runs are queued. Try again. {queue.stderr}".strip())
    return set(queue.stdout.split())


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's own filters, such as SQUEUE_STATES, which would hide jobs and partitions."""
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=plain)
