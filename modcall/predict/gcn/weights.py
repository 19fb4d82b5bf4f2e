"""The sizes of the graph network, its fitted weights, and the file that stores them.

The file is a NumPy archive of plain arrays with a JSON header. Nothing here needs TensorFlow.
"""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

import modcall
from modcall.chemistry.bases import Codes
from modcall.chemistry.modifications import Modification
from modcall.chemistry.pores import Chemistry, Molecule
from modcall.errors import ModcallError, UsageError
from modcall.files import atomic_output, cause_of
from modcall.tables.table import Floats

MAX_EPOCHS = 500
POOL = 2


@dataclass(frozen=True)
class Architecture:
    """The numbers and sizes of the network's layers. The defaults are the paper's for DNA."""

    graph_layers: int = 4
    conv_layers: int = 3
    kernel: int = 10
    dense: int = 8192

    @property
    def graph_widths(self) -> list[int]:
        return _halving(self.graph_layers)

    @property
    def conv_widths(self) -> list[int]:
        return _halving(self.conv_layers)

    def pooled_length(self, atoms: int) -> int:
        """How many positions reach the dense layer. It is under 1 if a k-mer has too few atoms."""
        return (atoms - self.conv_layers * (self.kernel - 1)) // POOL


GRID = {
    "graph_layers": (2, 3, 4, 5, 6),
    "conv_layers": (2, 3, 4, 5, 6),
    "kernel": (2, 4, 10, 20),
    "dense": (32, 128, 512, 2048, 8192),
}
"""The sizes that the paper searched (its Table 3)."""


def paper_architecture(molecule: Molecule, *, modified: bool = False) -> Architecture:
    """The winner of the paper's search; `modified` says that modified k-mers are trained on."""
    if molecule == "dna":
        return Architecture()
    return Architecture(6, 6) if modified else Architecture(4, 5)


def _halving(layers: int) -> list[int]:
    return [16 * 2**layer for layer in reversed(range(layers))]


FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrainingKmers:
    """The measured k-mers that a network is trained on, with one level each."""

    chemistry: Chemistry
    sources: list[str]
    modifications: tuple[Modification, ...]
    kmers: Codes
    levels: Floats


@dataclass(frozen=True)
class FittedNetwork:
    """One fit of the network."""

    arrays: list[NDArray[np.float32]]
    epoch: int
    validation_rmse: float
    modified_rmse: float | None
    """The RMSE over the modified k-mers of the validation set, if it had any."""


@dataclass(frozen=True)
class Weights:
    """An ensemble of fits, with a record of what they were fitted on."""

    chemistry: str
    architecture: Architecture
    atoms: int
    """The number of atoms that every k-mer is padded to."""
    members: list[FittedNetwork]
    seed: int
    sources: list[str]
    structures: list[str]
    """The SMILES of the modifications that were in the training k-mers."""

    def graph_layers_only(self) -> Self:
        """Only the graph layers of the first network, which is all that `modcall explain` needs."""
        first = self.members[0]
        return replace(
            self,
            architecture=replace(self.architecture, conv_layers=0),
            members=[replace(first, arrays=first.arrays[: 2 * self.architecture.graph_layers])],
        )


def write_weights(weights: Weights, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "modcall_version": modcall.__version__,
        **vars(weights),
        "architecture": asdict(weights.architecture),
        "members": [{**vars(member), "arrays": len(member.arrays)} for member in weights.members],
    }
    arrays = {
        f"{number}.{index}": array
        for number, member in enumerate(weights.members)
        for index, array in enumerate(member.arrays)
    }
    with atomic_output(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


def read_weights(path: Path, chemistry: Chemistry) -> Weights:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            weights = _unpack(archive, path)
    except OSError as error:
        raise ModcallError(f"cannot read {path}: {cause_of(error)}; check the path") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise ModcallError(
            f"{path} is damaged, or is not a file of modcall's weights; train and save them again"
        ) from error
    if weights.chemistry != chemistry.name:
        raise UsageError(
            f"{path} was fitted for {weights.chemistry}, not {chemistry.name}; "
            "change --chemistry, or train again"
        )
    return weights


def _unpack(archive: np.lib.npyio.NpzFile, path: Path) -> Weights:
    header = json.loads(str(archive["header"]))
    if header["format_version"] > FORMAT_VERSION:
        raise ModcallError(f"{path} was written by a later modcall; upgrade to read it")
    members = [
        FittedNetwork(
            [archive[f"{number}.{index}"] for index in range(member["arrays"])],
            member["epoch"],
            member["validation_rmse"],
            member["modified_rmse"],
        )
        for number, member in enumerate(header["members"])
    ]
    return Weights(
        chemistry=header["chemistry"],
        architecture=Architecture(**header["architecture"]),
        atoms=header["atoms"],
        members=members,
        seed=header["seed"],
        sources=header["sources"],
        structures=header["structures"],
    )
