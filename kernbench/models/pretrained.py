"""Weights to start from: a library's published ones, or a file's. The classifier is never among them."""

import functools
import hashlib
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from kernbench.errors import InputError, describe
from kernbench.geometry.checkpoints import files, nests
from kernbench.hardware import memory
from kernbench.models import catalogue
from kernbench.models.blueprint import Blueprint, Statistics
from kernbench.models.specimen import specimen
from kernbench.runs import store
from kernbench.runs.names import PUBLISHED

_COUNTER = "num_batches_tracked"  # which older files lack


class Pretrained(NamedTuple):
    """`statistics` are those that the weights expect their images to be normalised by, where that is known."""

    state: dict[str, Tensor]
    statistics: Statistics | None
    digest: str


def load(plan: Blueprint, source: str) -> Pretrained:
    """`source` is PUBLISHED or an absolute path."""
    file = None if source == PUBLISHED else files.locate(Path(source))
    return _load(plan, catalogue.source_of(plan.name), file, file and file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _load(plan: Blueprint, plugin: str | None, file: Path | None, edited: int | None) -> Pretrained:
    shapes, classifier = _body_and_classifier(plan)
    if file:
        state = identifying = _fitting(_from_file(file, shapes, plan.name), shapes, classifier, str(file), plan.name)
    else:
        # Resampled position embeddings may round differently on another machine, so the digest is of the originals.
        published, fitted = _from_library(plan)
        state = _fitting(fitted, shapes, classifier, "the published checkpoint", plan.name)
        identifying = {name: published[name] for name in state if name in published}
    statistics = _statistics(plan.name, file)
    if statistics and len(statistics[0]) != plan.channels:
        raise InputError(
            f"the weights are for images of {len(statistics[0])} channels, and these have {plan.channels}. "
            "Convert the images, or leave `pretrained` out."
        )
    return Pretrained(state, statistics, _digest([identifying[name] for name in sorted(identifying)], statistics))


def _body_and_classifier(plan: Blueprint) -> tuple[dict[str, torch.Size], set[str]]:
    """The classifier is whatever changes its shape with the number of classes."""
    ours, other = (specimen(each).model.state_dict() for each in (plan, plan._replace(classes=plan.classes + 1)))
    classifier = {name for name in ours if name not in other or ours[name].shape != other[name].shape}
    return {name: tensor.shape for name, tensor in ours.items() if name not in classifier}, classifier


def _from_library(plan: Blueprint) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    found = catalogue.in_library(plan.name)
    if not (found and found[0].has_weights(found[1])):
        raise InputError(
            f"{plan.name} has no published weights. Give a weights file, or take a model that has some, "
            "such as timm/resnet18.a1_in1k or torchvision/resnet18."
        )
    library, name = found
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # for any part that the checkpoint lacks
            published = library.weights(name)
            body = _body_and_classifier(plan)[0]
            fits = all(key in published and published[key].shape == shape for key, shape in body.items())
            return published, published if fits else library.weights(name, plan)
    except Exception as error:  # the network, the hub and the readers raise many kinds
        if memory.ran_out(error):
            raise
        raise InputError(
            f"the weights of {plan.name} could not be fetched ({textwrap.shorten(describe(error), 200)}). "
            "Check the connection, or download them elsewhere and set `pretrained` to the file."
        ) from None


def _from_file(file: Path, shapes: Mapping[str, torch.Size], model: str) -> dict[str, Tensor]:
    """The state dict may be nested in a checkpoint, and its names led by a wrapper's, such as `module.`."""
    first, candidates = next(iter(shapes)), {}
    for where, state in nests.mappings(files.read(file).value):
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        for lead in (name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")):
            inside = {name.removeprefix(lead): value for name, value in tensors.items() if name.startswith(lead)}
            candidates[f"{where}/{lead}".strip("/.")] = inside
    if not candidates:
        raise InputError(f"{file} has no {first}, so it holds no weights of {model}. Name the model that it is from.")
    matches = {where: len(shapes.keys() & state.keys()) for where, state in candidates.items()}
    best = [where for where, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise InputError(f"{file} holds weights under both {best[0]!r} and {best[1]!r}. Save the one you want alone.")
    return candidates[best[0]]


def _fitting(
    state: Mapping[str, Tensor], shapes: Mapping[str, torch.Size], classifier: set[str], source: str, model: str
) -> dict[str, Tensor]:
    """All of the body and no more, as part of another network would load without a sign."""
    heads = ("aux", *(name.partition(".")[0].lower() + "." for name in classifier))
    problems = [f"it lacks {name}" for name in shapes if name not in state and not name.endswith(_COUNTER)]
    problems += [
        f"its {name} is {tuple(state[name].shape)}, not {tuple(shape)}"
        for name, shape in shapes.items()
        if name in state and state[name].shape != shape
    ]
    spare = (name for name in state if name not in shapes and name not in classifier)
    problems += [f"it also has {name}" for name in spare if not name.lower().startswith(heads)]
    if problems:
        raise InputError(
            f"{source} does not fit {model}: {problems[0]}. Use the model, image_size and channels that it is from."
        )
    return {name: state[name].detach().clone() for name in shapes if name in state}


def _statistics(model: str, file: Path | None) -> Statistics | None:
    """A stored run knows its own. Any other weights of a library's model are taken to follow the library."""
    if file and file.name in (store.WEIGHTS, store.CHECKPOINT) and (record := store.read(file.parent)):
        return record.inputs and (torch.tensor(record.inputs["mean"]), torch.tensor(record.inputs["deviation"]))
    found = catalogue.in_library(model)
    return found[0].statistics(found[1]) if found else None


def _digest(tensors: list[Tensor], statistics: Statistics | None) -> str:
    """Of the values, whatever the kind of file."""
    content = hashlib.sha256()
    for tensor in (*tensors, *(statistics or ())):
        content.update(tensor.float().contiguous().numpy().data)
    return content.hexdigest()[:24]
