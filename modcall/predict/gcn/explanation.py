"""`modcall explain`: how the graph layers represent a k-mer's atoms (the paper's Figure 2)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from rdkit import Chem
from rdkit.Chem import rdCoordGen
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from modcall.chemistry.graphs import LETTERS, Residue, alphabet, kmer_molecule
from modcall.chemistry.modifications import Modification, get_modification
from modcall.chemistry.pores import Chemistry
from modcall.errors import UsageError
from modcall.files import save_figure
from modcall.predict.gcn.table import check_chemistry
from modcall.predict.gcn.weights import read_weights
from modcall.tables.letters import SOLE_LETTER
from modcall.tables.table import Floats

DATA = Path(__file__).with_name("data")
_TOKEN = re.compile(r"\(([^()]+)\)|(.)", re.DOTALL)


@dataclass(frozen=True)
class Explanation:
    names: list[str]
    """The name of each nucleotide, 5' to 3'."""
    chain: list[Residue]
    molecule: Chem.Mol
    vectors: Floats
    """The last graph layer's output for each atom."""

    @property
    def spelling(self) -> str:
        return "".join(name if len(name) == 1 else f"({name})" for name in self.names)

    @property
    def similarity(self) -> Floats:
        """Pearson's r between the vectors of every pair of atoms."""
        return np.asarray(np.corrcoef(self.vectors))

    def similarity_frame(self) -> pd.DataFrame:
        atoms = [f"{atom.GetSymbol()}{atom.GetIdx()}" for atom in self.molecule.GetAtoms()]
        return pd.DataFrame(self.similarity, pd.Index(atoms, name="atom"), atoms)


def explain_kmer(
    kmer: str,
    chemistry: Chemistry,
    modifications: Sequence[Modification],
    weights: Path | None = None,
) -> Explanation:
    """Run the graph layers on a k-mer, which is spelled as in `GT(5mC)AGA`.

    If there is only one of `modifications`, the letter M may stand for it.
    """
    check_chemistry(chemistry)
    names, chain = _parse_kmer(kmer, chemistry, modifications)
    fitted = read_weights(weights or _bundled_weights(chemistry), chemistry)

    from modcall.predict.gcn.training import atom_vectors

    return Explanation(names, chain, kmer_molecule(chain), atom_vectors(fitted, chain))


def _bundled_weights(chemistry: Chemistry) -> Path:
    path = DATA / f"{chemistry.name}_graph_layers.npz"
    if not path.exists():
        raise UsageError(
            f"no network is bundled for {chemistry.name}; give --weights, made by "
            "`modcall predict-model --method gcn --save-weights FILE`"
        )
    return path


def _parse_kmer(
    text: str, chemistry: Chemistry, modifications: Sequence[Modification]
) -> tuple[list[str], list[Residue]]:
    molecule = chemistry.molecule
    bases = LETTERS[molecule]
    given = {modification.name.lower(): modification for modification in modifications}
    names, chain = [], []
    for name, letter in _TOKEN.findall(text):
        letter = letter.upper().replace("T", bases[-1])
        if letter and letter in bases:
            names.append(letter)
            chain.append(alphabet(molecule)[bases.index(letter)])
            continue
        if name:
            modification = given.get(name.lower()) or get_modification(name, molecule)
        elif letter == SOLE_LETTER and len(modifications) == 1:
            modification = modifications[0]
        else:
            raise UsageError(
                f"cannot read {letter!r} in {text!r}: a {chemistry.name} k-mer is spelled with "
                f"{bases}, names in parentheses such as (5mC), and M for a single --mod"
            )
        names.append(modification.name)
        chain.append(alphabet(molecule, [modification])[-1])
    if len(chain) != chemistry.k:
        raise UsageError(
            f"{text!r} has {len(chain)} bases, and {chemistry.name} k-mers have {chemistry.k}"
        )
    return names, chain


_COLOURS = {"C": "black", "N": "blue", "O": "red", "P": "darkorange"}
_OTHER_COLOUR = "green"
_MAP_CELLS = (30, 52)
"""How many labels fit across the map, and up it."""


def draw_explanation(explanation: Explanation, path: Path, seed: int = 0) -> None:
    atoms = explanation.molecule.GetAtoms()
    colours = [_COLOURS.get(atom.GetSymbol(), _OTHER_COLOUR) for atom in atoms]
    figure = Figure(figsize=(17, 15), layout="constrained")
    panels = figure.subplot_mosaic("AB\nCC", height_ratios=(8, 7), width_ratios=(9, 8))
    _draw_similarity(panels["A"], explanation, colours)
    _draw_map(panels["B"], explanation, colours, seed)
    _draw_structure(panels["C"], explanation.molecule, colours)
    figure.suptitle(explanation.spelling, fontsize=18, parse_math=False)
    save_figure(figure, path, dpi=120)


def _draw_similarity(axes: Axes, explanation: Explanation, colours: list[str]) -> None:
    image = axes.imshow(explanation.similarity, cmap="RdBu_r", vmin=-1, vmax=1)
    axes.figure.colorbar(image, ax=axes, shrink=0.5, label="Pearson's r")
    axes.set_title("A  Similarity of atoms; dashed boxes are bases", loc="left", pad=24)
    for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
        axis.set_ticks(range(len(colours)))
        axis.set_tick_params(labelsize=4, length=0, labelrotation=rotation)
        for label, colour in zip(axis.get_ticklabels(), colours, strict=True):
            label.set_color(colour)
    head = 0
    for name, residue in zip(explanation.names, explanation.chain, strict=True):
        corner, size = head + residue.base.start - 0.5, len(residue.base)
        axes.add_patch(Rectangle((corner, corner), size, size, fill=False, ls="dashed", lw=1.5))
        axes.text(corner + size / 2, -2, name, ha="center", fontsize=12, parse_math=False)
        head += len(residue)


def _draw_map(axes: Axes, explanation: Explanation, colours: list[str], seed: int) -> None:
    from modcall.predict.gcn.backend import needing_extra

    with needing_extra():
        from sklearn.manifold import TSNE

    points = TSNE(perplexity=10, random_state=seed % 2**32).fit_transform(explanation.vectors)
    # Similar atoms fall on one spot, so each label moves to the nearest free cell of a grid.
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0) * _MAP_CELLS
    cells = np.argwhere(np.ones(np.add(_MAP_CELLS, 1)))
    _, chosen = linear_sum_assignment(cdist(points, cells, "sqeuclidean"))
    for atom, ((x, y), colour) in enumerate(zip(cells[chosen], colours, strict=True)):
        axes.text(x, y, str(atom), c=colour, ha="center", va="center", size=8)
    axes.set_title("B  t-SNE of the atoms' vectors", loc="left", pad=24)
    axes.set(xticks=[], yticks=[], xlim=(-1, _MAP_CELLS[0] + 1), ylim=(-1, _MAP_CELLS[1] + 1))


def _draw_structure(axes: Axes, molecule: Chem.Mol, colours: list[str]) -> None:
    molecule = Chem.Mol(molecule)
    Chem.Kekulize(molecule)
    rdCoordGen.AddCoords(molecule)
    points = molecule.GetConformer().GetPositions()[:, :2]
    points -= points.mean(axis=0)
    # Turn the longest extent to the horizontal, with the 5' end on the left.
    points = points @ np.linalg.svd(points, full_matrices=False).Vh.T
    points[:, 0] *= np.sign(points[-1, 0] - points[0, 0])
    for bond in molecule.GetBonds():
        ends = points[[bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()]]
        across = 0.12 * (ends[1] - ends[0])[::-1] * (1, -1)
        order = int(bond.GetBondTypeAsDouble())
        for step in np.arange(order) - (order - 1) / 2:
            axes.plot(*(ends + step * across).T, color="grey", linewidth=1)
    axes.scatter(points[:, 0], points[:, 1], s=170, c="white", zorder=2)
    for atom, colour in zip(molecule.GetAtoms(), colours, strict=True):
        symbol = "" if atom.GetSymbol() in _COLOURS else atom.GetSymbol()
        x, y = points[atom.GetIdx()]
        axes.text(x, y, f"{symbol}{atom.GetIdx()}", c=colour, ha="center", va="center", size=8)
    axes.set_title(
        "C  Structure: carbon black, nitrogen blue, oxygen red, phosphorus orange", loc="left"
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.02)
    axes.set_axis_off()
