"""Stored studies made of synthetic records."""

from pathlib import Path

from kernbench.runs import measures, store
from tests.helpers import record

LUCK = (0.0, 1.3, -0.8, 0.4)
NOISE = (0.02, -0.03, 0.05, -0.01)


def save(run, protocol=None, **values):
    """With these measures, as if `evaluate` had found them."""
    folder = Path("runs", str(len(list(Path().glob("runs/*")))))
    folder.mkdir(parents=True)
    store.save(folder, run)
    if values:
        Path(folder, store.WEIGHTS).write_text("")
        measures.save(folder, {name: measures.Stored(value, protocol or {}) for name, value in values.items()})
    return folder


def seeds(label, gain=0.0, dataset="toy", count=4, **settings):
    """Runs whose top-1, ECE and operator norm all lie about `gain` above the baseline's."""
    for seed in range(count):
        shift = LUCK[seed] + gain + (NOISE[seed] if gain else 0)
        run = record(label, seed, 50 + shift, data=dataset, **settings)
        run.dataset = dataset
        for i, epoch in enumerate(run.epochs):
            epoch |= {"loss": (2 + seed) / (1 + i), "penalty": (i - 8.0) * (1 + seed) if gain and i < 5 else None}
        save(run, ece=10 + shift, operator_norm=5 + shift)
