"""Torch files, through torch's `weights_only` reader. Whatever else a file names is read as an inert stand-in."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from torch.torch_version import TorchVersion

from kernbench.errors import InputError
from kernbench.geometry.checkpoints.opcodes import imported_names

_SAFE_FROM = "2.10"  # advisory GHSA-63cw-57p8-fm3p
REMEDY = "Save model.state_dict() with torch.save."


class StandIn:
    """Takes the place of the class or function called `origin`, which is never imported, and keeps its state."""

    origin = ""
    container: type | None = None
    state: Any = None

    def __new__(cls, *arguments: Any) -> Any:
        return cls.container() if cls.container else super().__new__(cls)  # torch fills only plain containers

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load(path: Path) -> Any:
    if TorchVersion(torch.__version__) < _SAFE_FROM:
        raise InputError(
            f"{path} is not read, because a file can make torch {torch.__version__} run code. "
            "Upgrade to torch 2.10 or later, or give a .safetensors file."
        )
    stand_ins: list[Any] = [
        (type("StandIn", (StandIn,), {"origin": name, "container": container}), name)
        for name, container in _names_in(path).items()
    ]
    with (
        path.open("rb") as file,
        torch.serialization.safe_globals(stand_ins),  # torch's own allowed names come first
        torch.sparse.check_sparse_tensor_invariants(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            return torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # the reader raises many kinds
            raise InputError(
                f"{path} cannot be read: it is damaged, or holds what only running its pickle could load. {REMEDY}"
            ) from error


def _names_in(path: Path) -> dict[str, type | None]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":  # before torch 1.6: three pickles of preamble, then the content
            file.seek(0)
            return [imported_names(_protocol_2(file, path)) for _ in range(4)][-1]
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise InputError(
                f"{path} is a TorchScript program, and inspect loads no code. "
                "If you trust it, save torch.jit.load(FILE).state_dict() with torch.save."
            )
        if "data.pkl" not in members:
            raise InputError(f"{path} is a zip archive that torch.save did not write. {REMEDY}")
        return imported_names(_protocol_2(io.BytesIO(archive.read(members["data.pkl"])), path))


def _protocol_2(pickle: IO[bytes], path: Path) -> IO[bytes]:
    start = pickle.read(2)
    if start in (b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{path} uses pickle protocol {start[1]}, which torch's safe reader lacks. {REMEDY}")
    pickle.seek(-len(start), io.SEEK_CUR)
    return pickle
