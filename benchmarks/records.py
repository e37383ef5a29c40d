"""`disperse --best` against a table of best-known angles.

    python -m benchmarks.records TABLE.csv [--most 40]

The table has the columns `points` (or `lines`), `dim` and `degrees`.
"""

import argparse
import csv
import time

import torch

from kernbench.geometry.angles import adjacent_angles
from kernbench.geometry.packing.search import search

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=argparse.FileType())
    parser.add_argument("--most", type=int, default=130, help="skip larger sizes")
    given = parser.parse_args()
    gaps = []
    print("count,dim,found,short_by,seconds")
    for row in csv.DictReader(given.table):
        antipodal = "lines" in row
        count, dim = int(row["lines" if antipodal else "points"]), int(row["dim"])
        if count <= given.most:
            start = time.perf_counter()
            found = adjacent_angles(search(count, dim, antipodal, 0, torch.device("cpu")), antipodal).min()
            gaps.append(float(row["degrees"]) - found)
            print(f"{count},{dim},{found:.6f},{gaps[-1]:.6f},{time.perf_counter() - start:.1f}", flush=True)
    within = ", ".join(f"{sum(gap <= limit for gap in gaps)} within {limit}" for limit in (0.001, 0.01, 0.05))
    print(f"# of {len(gaps)}: {within} degrees; the worst is short by {max(gaps):.4f}")
