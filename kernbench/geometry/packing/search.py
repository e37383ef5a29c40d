"""The search for the largest smallest angle: anneal a batch under eadk, hop between basins, then polish."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from kernbench.geometry import bounds
from kernbench.geometry.angles import adjacent_angles, unit
from kernbench.geometry.descent import descend
from kernbench.geometry.dispersal import Advance
from kernbench.geometry.packing.hopping import Chain
from kernbench.geometry.packing.polish import polish

_CHAINS, _POLISHED = 4, 2


def search(
    count: int,
    dim: int,
    antipodal: bool,
    seed: int,
    device: torch.device,
    effort: float = 1,
    advance: Advance = lambda share: None,
) -> np.ndarray:
    """Unit vectors (count, dim). `effort` scales the work of the hopping."""

    def smallest(points: np.ndarray) -> float:
        return float(np.radians(adjacent_angles(points, antipodal).min()))

    first, *seeds = np.random.SeedSequence(seed).spawn(1 + _CHAINS)
    neighbours = min(count / 2, dim * 1.4 ** min(dim, 30))
    budget = int(effort * min(25 * count**2 + 10_000, 2.5e9 / (count * dim * (neighbours + 6))))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(_CHAINS, os.cpu_count() or 1)) as pool:
        annealed = sorted(_anneal(count, dim, antipodal, np.random.default_rng(first), device), key=smallest)
        chains = [Chain(p, smallest(p), antipodal, s) for p, s in zip(annealed[-_CHAINS:], seeds, strict=True)]
        try:
            running, done = [pool.submit(chain.run, budget) for chain in chains], 0.0
            while done < 1:
                unfinished = wait(running, timeout=0.5).not_done
                share = min(0.99, sum(chain.work for chain in chains) / (_CHAINS * budget + 1)) if unfinished else 1
                advance(share - done)
                done = share
            found = sorted((each.result() for each in running), key=smallest)
        finally:
            for chain in chains:  # on Ctrl-C, ends their loops
                chain.work = 1 << 62
        return max(pool.map(lambda points: polish(points, antipodal), found[-_POLISHED:]), key=smallest)


def _anneal(count: int, dim: int, antipodal: bool, rng: np.random.Generator, device: torch.device) -> np.ndarray:
    """Lower eadk's target from the upper bound towards the angle that the best start has reached."""
    points = torch.from_numpy(unit(rng.normal(size=(max(_CHAINS, min(32, 1500 // count)), count, dim)))).to(device)
    target = bounds.ceiling(count, dim, antipodal)
    for rate in (0.1, 0.02, 0.005):
        options = {"antipodal": antipodal, "target_angle": target, "ratio": 1.0}
        points = descend("eadk", points, options, np.radians(target) * np.geomspace(rate, rate / 5, 50), 0)
        target = (target + max(adjacent_angles(each, antipodal).min() for each in points.cpu().numpy())) / 2
    return unit(points.cpu().numpy())
