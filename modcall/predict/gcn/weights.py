"""Fitted networks and their file: a NumPy archive of plain arrays with a JSON header."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

import modcall
from modcall.chemistry.pores import Chemistry
from modcall.errors import ModcallError, UsageError
from modcall.files import atomic_output, cause_of
from modcall.predict.gcn.architecture import Architecture

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Member:
    """One fit of the network."""

    arrays: list[NDArray[np.float32]]
    epoch: int
    validation_rmse: float
    modified_rmse: float | None
    """Over the modified k-mers among those held out for validation, if there were any."""


@dataclass(frozen=True)
class Weights:
    """An ensemble of fits, with a record of what they were fitted on."""

    chemistry: str
    architecture: Architecture
    atoms: int
    """The size that every k-mer is padded to."""
    members: list[Member]
    seed: int
    sources: list[str]
    structures: list[str]
    """The SMILES of the modifications that were in the training k-mers."""

    def graph_layers_only(self) -> Self:
        """The first member cut off after its graph layers: all that `modcall explain` needs."""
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
        Member(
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
