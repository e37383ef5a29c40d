"""Taking steps by the fastest way that works on the device."""

import logging
from collections.abc import Sequence

from kernbench.errors import RunError
from kernbench.hardware import streams
from kernbench.hardware.environment import COMPILED
from kernbench.hardware.trials import Action, Verdict, trial
from kernbench.regularizers.backends.choice import backend_on
from kernbench.training import compiling, graphs
from kernbench.training.rehearsal import undone
from kernbench.training.step import Batch, Rates, Step

OVERLAP = "overlap"
log = logging.getLogger(__name__)


class Stepper:
    """Calls a step: through a graph for each batch size where it can, and otherwise eagerly.

    `eager_reason` says why the step ever had to do without. `verdicts` has the step's own routes: the compiled
    network, if `compile_network` asks for it, and the penalty's overlap with the network inside the graph.
    """

    def __init__(self, step: Step, capture: streams.Capture | None = None, compile_network: bool = False) -> None:
        self.step, self.compile_network = step, compile_network
        self.capture = capture or (streams.capture_cuda if step.device.type == "cuda" and step.team.size == 1 else None)
        self.eager_reason: str | None = None
        self.verdicts: dict[str, Verdict] = {}
        self._graphs: dict[int, graphs.Graph] = {}
        self._ready: tuple[object, ...] = ()

    def __call__(self, batch: Batch) -> None:
        self._graphs.get(len(batch[0]), self.step)(batch, self.step.draw())

    @property
    def routes(self) -> dict[str, str]:
        """What became of each route that has been tried, for the record."""
        return backend_on(self.step.device).routes | {name: each.outcome for name, each in self.verdicts.items()}

    def prepare(self, rates: Rates, batches: Sequence[Batch]) -> None:
        """Set the rates, and do all one-off work for such batches now. The training state is unchanged.

        Until the next call, `step.set_rates` may change whatever is not among the step's constants.
        """
        step = self.step
        step.set_rates(rates)
        examples = {len(batch[0]): batch for batch in batches[-2:]}  # only the last can differ in size
        ready = (sorted(examples), step.constants if self.capture else step.active)
        if ready == self._ready:
            return
        self._ready, self._graphs = ready, {}
        if self.compile_network and COMPILED not in self.verdicts:
            self.verdicts[COMPILED] = compiling.compile_network(step, batches[0])
        for batch in examples.values():
            with undone(step):
                step(batch, step.draw())
        if self.capture is None or (self.eager_reason and step.active):
            return
        try:
            if step.active and step.active.penalty.on_host:
                raise RunError(f"{step.active.method.name} computes on the host")
            self._graphs = {size: self._graph(self.capture, batch, batches[0]) for size, batch in examples.items()}
        except Exception as error:
            self.eager_reason = str(error).strip().partition("\n")[0] or type(error).__name__
            log.warning("the step runs eagerly, without a CUDA graph: %s", self.eager_reason)

    def _graph(self, capture: streams.Capture, batch: Batch, spare: Batch) -> graphs.Graph:
        """The first graph with a penalty is captured both ways, and the faster way is kept."""
        step = self.step
        if step.active is None or OVERLAP in self.verdicts:
            overlap = step.active is not None and self.verdicts[OVERLAP].taken
            return graphs.checked_graph(step, capture, batch, spare, overlap)
        both = [graphs.checked_graph(step, capture, batch, spare, overlap=False)]

        def set_up() -> tuple[float, Action, Action]:
            both.append(graphs.checked_graph(step, capture, batch, spare, overlap=True))
            return both[1].error, both[1].replay, both[0].replay

        with undone(step):
            self.verdicts[OVERLAP] = trial(OVERLAP, step.device, graphs.TOLERANCE, set_up)
        return both[1] if self.verdicts[OVERLAP].taken else both[0]
