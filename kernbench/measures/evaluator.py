"""Evaluating many runs: what each still lacks, and storing every measure as soon as it is taken."""

import contextlib
import errno
import functools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch

from kernbench.errors import InputError, RunError, blaming, describe
from kernbench.hardware import memory, runtime
from kernbench.measures import sources
from kernbench.measures.cifar_c import Files
from kernbench.measures.procedures import CIFAR_C, PROCEDURES, Procedure
from kernbench.measures.subject import Subject
from kernbench.models.registry import MODELS
from kernbench.regularizers.methods.registry import everything
from kernbench.runs import measures, store
from kernbench.runs.measures import Protocol, Stored
from kernbench.runs.record import Record

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
log = logging.getLogger(__name__)


class Evaluator:
    """`wanted` are names of measures, and `given` the options of their protocols that the user set.

    An option that is not given is as most runs of the same data and model have it stored. So a plain `evaluate`
    neither overwrites a costly measurement with the default, nor gives late runs another protocol.
    """

    def __init__(
        self,
        records: Mapping[Path, Record],
        wanted: Collection[str],
        given: Protocol,
        device: torch.device,
        datasets: Sequence[str],
        data_dir: Path,
        files: Files | None = None,
    ) -> None:
        self.records = {folder: record for folder, record in records.items() if record.state == "finished"}
        self.device, self.datasets, self.data_dir, self.files = device, datasets, data_dir, files
        given = given | ({"source": files.digest} if files else {})
        self.procedures = [each for each in PROCEDURES if set(each.names) & set(wanted)]
        self.values = {folder: _read(folder, warn=True) for folder in self.records}
        self.protocols = {each.names: self._protocols(each, given) for each in PROCEDURES}
        self.remarks: dict[Path, str] = {}
        self.failed: list[Path] = []
        self._sources: dict[str, sources.Found] = {}
        self._without_files: set[Path] = set()
        self._read_only: set[Path] = set()

    def plan(self) -> list[Path]:
        """The runs that lack something. All that can be wrong with the input is found here, before any work."""
        pending = []
        for folder in sorted(self.records, key=lambda folder: self.records[folder].settings.data):
            record = self.records[folder]
            if not (lacking := self._lacking(folder)):
                continue
            if not (folder / store.WEIGHTS).exists():
                self.remarks[folder] = f"not measured, as its {store.WEIGHTS} is gone."
                continue
            self._require_plugins(folder)
            if not record.inputs or any(each.needs_images for each in lacking):
                self._source(folder)
            if CIFAR_C in lacking and not self._fits_files(folder):
                self._without_files.add(folder)
                self.remarks[folder] = "the --cifar-c files are not made from the images that it was scored on."
            if self._lacking(folder):
                pending.append(folder)
        if self.files and self.records and len(self._without_files) == len(self.records):
            raise InputError(
                f"the files in {self.files.folder} are not made from the images that any of these runs was scored on. "
                "Give those of the runs' own test set, or leave --cifar-c out."
            )
        return pending

    def measure(self, pending: Sequence[Path], advance: Callable[[float, str], None]) -> None:
        """A run that fails does not stop the others. `advance` is told of each share of a run that is done."""
        runtime.prepare(self.device, "fp32")
        for done, folder in enumerate(pending, 1):
            try:
                with contextlib.ExitStack() as held:
                    with self._unless_read_only(folder):
                        held.enter_context(store.lock(folder))
                    self._measure(folder, advance)
                log.info("%s: measured (%d/%d)", folder.name, done, len(pending), extra={"progress": True})
            except Exception as error:
                reason = memory.RAN_OUT if memory.ran_out(error) else describe(error)
                self.failed.append(folder)
                self.remarks[folder] = f"not measured: {reason}"
                log.warning("%s: %s", folder, reason)

    def results(self, folder: Path) -> dict[str, Stored]:
        """Without what is left from another protocol in a run that could not be measured again."""
        values = self.values[folder]
        found: dict[str, Stored] = {}
        for each in PROCEDURES:
            if _holds(values, each.names, self.protocols[each.names][folder]):
                found |= {name: values[name] for name in filter(each.gives, values)}
        return found

    def _measure(self, folder: Path, advance: Callable[[float, str], None]) -> None:
        values = self.values[folder] = _read(folder)  # another process may have been at work
        run, lacking = self._subject(folder), self._lacking(folder)
        for procedure in lacking:
            protocol = self.protocols[procedure.names][folder]
            taken = store.finite(procedure.take(run, protocol))
            for name in list(filter(procedure.gives, values)):
                del values[name]
            values.update({name: Stored(value, protocol) for name, value in taken.items()})
            if folder not in self._read_only:
                with self._unless_read_only(folder):
                    measures.save(folder, values)
            advance(1 / len(lacking), folder.name)

    @contextlib.contextmanager
    def _unless_read_only(self, folder: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise
            self._read_only.add(folder)
            self.remarks[folder] = "its folder is read-only, so nothing is stored. Evaluate a copy to keep the values."

    def _lacking(self, folder: Path) -> list[Procedure]:
        return [
            each
            for each in self.procedures
            if not _holds(self.values[folder], each.names, self.protocols[each.names][folder])
            and not (each is CIFAR_C and (folder in self._without_files or not self.files))
        ]

    def _protocols(self, procedure: Procedure, given: Protocol) -> dict[Path, Protocol]:
        chosen = {key: given[key] for key in procedure.options if key in given and procedure in self.procedures}
        cells = {folder: (run.settings.data, run.settings.model) for folder, run in self.records.items()}
        stored = defaultdict(list)
        for folder, values in self.values.items():
            if _holds(values, procedure.names, procedure.fixed):
                stored[cells[folder]].append(values[procedure.names[0]].protocol | chosen)
        usual = {cell: _commonest(protocols) for cell, protocols in stored.items()}
        return {folder: procedure.fixed | procedure.options | usual.get(cell, chosen) for folder, cell in cells.items()}

    def _subject(self, folder: Path) -> Subject:
        return Subject(folder, self.records[folder], self.device, functools.partial(self._source, folder), self.files)

    def _source(self, folder: Path) -> sources.Found:
        record = self.records[folder]
        key = f"{record.settings.data} {record.settings.image_size}"
        if key not in self._sources:
            self._sources[key] = sources.find(folder, record, self.datasets, self.data_dir)
        return self._sources[key]

    def _require_plugins(self, folder: Path) -> None:
        settings, known = self.records[folder].settings, everything()  # which loads installed plug-ins
        remedy = "Give --plugin its file, as it was when the run was trained."
        if settings.model_source:
            model = MODELS.get(settings.model)
            if not model or model.digest != settings.model_source:
                raise InputError(f"{folder}: its model {settings.model!r} is a plug-in's. {remedy}")
        if settings.plugin and settings.method not in known:  # it is needed only if it changed the network
            with blaming(f"{folder}, without --plugin"), contextlib.suppress(RunError):
                _ = self._subject(folder).model

    def _fits_files(self, folder: Path) -> bool:
        assert self.files
        return self.files.fits(self._subject(folder).data.test, self.records[folder].settings.image_size)


def _holds(values: Mapping[str, Stored], names: Iterable[str], required: Protocol) -> bool:
    return all(name in values and required.items() <= values[name].protocol.items() for name in names)


def _commonest(protocols: Iterable[Protocol]) -> Protocol:
    counts = Counter(map(json.dumps, protocols))
    return json.loads(max(counts, key=counts.__getitem__))


def _read(folder: Path, warn: bool = False) -> dict[str, Stored]:
    try:
        return measures.read(folder)
    except measures.Damaged:
        if warn:
            log.warning("warning: %s is damaged, so the run is measured afresh", folder / measures.FILE)
        return {}
