"""The device's fast routes against the portable ones."""

from collections.abc import Iterator

import torch

from kernbench.checks.row import Checked
from kernbench.regularizers.backends import probes
from kernbench.regularizers.backends.choice import backend_on


def check_routes(device: torch.device) -> Iterator[Checked]:
    """A route that cannot run here is never taken, so only a wrong result fails."""
    backend = backend_on(device).with_every_route()
    for route in probes.ROUTES:
        verdict = probes.try_route(route, backend, device)
        yield Checked(
            check="fast route = portable",
            method="all",
            shape=route,
            error=verdict.error,
            tolerance=verdict.tolerance,
            passed=verdict.error is None or verdict.error <= verdict.tolerance,
            note=verdict.failure and f"{route} take the portable route: {verdict.failure}",
        )
