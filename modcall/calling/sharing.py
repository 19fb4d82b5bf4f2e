"""Sharing each position's error between the samples of an experiment.

A sample's other samples are pooled, and stand where a control would, but with an unknown fraction.
They inform its sites and reads. Whether its motifs are modified is judged from its own reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modcall.calling.collecting import Evidence, Pileup
from modcall.calling.decoys import ByBase
from modcall.calling.modelling import Models
from modcall.calling.plan import Plan
from modcall.kernels import Integers, Singles
from modcall.model.likelihood import FRACTIONS
from modcall.model.sites import Reads
from modcall.pipeline.runner import Packed, map_tasks
from modcall.pipeline.shards import Shard
from modcall.pipeline.stage import Stage
from modcall.pipeline.windows import Window, gather, pack_rows

_MOST_READS = 100
"""Of all samples at one site. More would fix its error more closely than two runs agree on it."""
_ROWS = "rows"
"""Each has the number of its sample, and then its ratios."""
_OTHERS_FRACTIONS = (1 + len(FRACTIONS) * np.isin(FRACTIONS, (0, 1)) / 2) / (2 * len(FRACTIONS))
"""A quarter at 0, a quarter at 1, and the rest between. With equal weights at both ends, samples
that all look modified at a site do not explain one another away as an error of the position."""


@dataclass(frozen=True)
class Others:
    """The read-sites of all samples but one, in shards that follow one another by key."""

    pool: Sequence[Shard]
    own: int
    slots: int

    def at(self, keys: Integers) -> tuple[Integers, Singles]:
        """The keys and ratios of their read-sites at these sites, which are sorted."""
        found = [(np.zeros(0, np.int64), np.zeros((0, self.slots), np.float32))]
        for shard in self.pool:
            if len(inside := keys[slice(*keys.searchsorted(shard.summary["range"]))]):
                near = gather(Window(inside[0], inside[-1] + 1, [0]), [shard])
                rows = near.take([shard], _ROWS, (np.float32, (1 + self.slots,)))
                rows, depth = Reads.at(inside, near.keys, rows)
                is_other = rows[:, 0] != self.own
                found.append((inside.repeat(depth)[is_other], rows[is_other, 1:]))
        return np.concatenate([own for own, _ in found]), np.concatenate([own for _, own in found])

    def inform(self, evidence: Evidence, models: Models) -> tuple[Evidence, Models]:
        """The sample's evidence and models, such that sites are weighed with the other samples."""
        return replace(evidence, others=self.at), {
            base: replace(model, null=replace(model.null, control_fractions=_OTHERS_FRACTIONS))
            for base, model in models.items()
        }


def pool_samples(
    plan: Plan, samples: Sequence[Sequence[Shard]], stage: Stage, processes: int
) -> list[Others]:
    """For each sample, given by its shards of evidence, all the others."""
    evidence = Evidence(plan, [shard for shards in samples for shard in shards], [], {})
    owners = np.arange(len(samples), dtype=np.float32).repeat([*map(len, samples)])

    def pool(window: Window) -> Packed:
        pileup = Pileup(evidence, window)
        pieces = pileup.gathered.pieces
        owner = owners[[piece.shard for piece in pieces]].repeat([piece.size for piece in pieces])
        owner = owner[pileup.gathered.order]
        rows = np.column_stack([owner, pileup.rows["llr"]])[pileup.is_scored]
        depth = np.bincount(pileup.site[pileup.is_scored], minlength=len(pileup.keys))
        rows, depth = Reads(rows, depth).take(np.arange(len(depth)), _MOST_READS)
        if not len(rows):
            return {}, {}
        summary, contents = pack_rows(pileup.keys.repeat(depth), _ROWS, rows)
        return summary | {"range": [window.start, window.end]}, contents

    shards = map_tasks(pool, evidence.windows, stage.folder("pool"), processes, "Pooling samples")
    shards = [shard for shard in shards if _ROWS in shard.spans]
    return [Others(shards, number, plan.slots.shape[1]) for number in range(len(samples))]


def paired_decoys(samples: Sequence[ByBase], own: int) -> ByBase:
    """A sample's decoys with the others' as their control, which shows how far two runs differ."""
    paired = {}
    for base, decoys in samples[own].items():
        others = [one[base].sites for number, one in enumerate(samples) if number != own]
        keys = np.concatenate([one.about["key"].repeat(one.sample.depth) for one in others])
        order, llr = keys.argsort(kind="stable"), np.concatenate([o.sample.llr for o in others])
        control = Reads.at(decoys.sites.about["key"], keys[order], llr[order])
        control = control.take(np.arange(len(decoys.sites)), _MOST_READS)
        paired[base] = decoys._replace(sites=replace(decoys.sites, control=control))
    return paired
