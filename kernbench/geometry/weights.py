"""The weights in a checkpoint file or a run's folder. No pickle is ever executed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from kernbench.errors import InputError
from kernbench.runs import store

_NESTS = ("state_dict", "model_state_dict", "model", "net", "module")


def read_layers(path: Path) -> dict[str, Tensor]:
    """Convolution and linear weights by layer name."""
    if path.is_dir():
        path = _file_in(path)
    if not path.is_file():
        raise InputError(f"there is no file {path}. Give a run's folder, a .safetensors file or a torch file.")
    is_safetensors = path.suffix.lower() == ".safetensors"
    try:
        content = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # the readers raise many kinds on a damaged file
        found = re.search(r"GLOBAL (\S+)", str(error))
        cause = (
            f"it holds a {found[1]}, which only running its pickle could load"
            if found
            else "it is damaged, or no checkpoint"
        )
        raise InputError(f"{path} cannot be read: {cause}. Save model.state_dict() with torch.save.") from None
    prefix = "model." if path.name == store.CHECKPOINT else ""
    layers = {
        re.sub(r"^(module\.|_orig_mod\.)+", "", name.removeprefix(prefix)).removesuffix(".weight"): tensor
        for name, tensor in _unnested(content).items()
        if name.startswith(prefix) and _is_layer(name, tensor)
    }
    if not layers:
        raise InputError(f"{path} has no convolution or linear weights. Save model.state_dict() with torch.save.")
    if is_safetensors:  # which keeps no order
        return dict(sorted(layers.items(), key=lambda item: re.sub(r"\d+", lambda n: n[0].zfill(9), item[0])))
    return layers


def _file_in(folder: Path) -> Path:
    files = [folder / name for name in (store.WEIGHTS, store.CHECKPOINT, "model.safetensors")]
    if found := [file for file in files if file.is_file()]:
        return found[0]
    example = min(folder.glob(f"*/{store.WEIGHTS}"), default=None)
    raise InputError(
        f"{folder} holds no weights. Give one run's folder{f', such as {example.parent}' if example else ''}."
    )


def _unnested(content: Any) -> Mapping[str, Any]:
    for _ in range(4):
        nest = isinstance(content, Mapping) and next((k for k in _NESTS if isinstance(content.get(k), Mapping)), None)
        content = content[nest] if nest else content
    return {str(name): value for name, value in content.items()} if isinstance(content, Mapping) else {}


def _is_layer(name: str, tensor: Any) -> bool:
    shaped = isinstance(tensor, Tensor) and 2 <= tensor.ndim <= 5 and tensor.numel() > 0
    return shaped and tensor.is_floating_point() and "weight" in name.rpartition(".")[2]
