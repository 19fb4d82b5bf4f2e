from fractions import Fraction

import numpy as np
import pytest

from modcall.model.thresholds import Verdict, apply_threshold


def exact_verdicts(row, threshold):
    best = row.index(max(row))
    if row[best] >= threshold:
        others = Verdict.OTHER_MODIFICATION
        return [Verdict.MODIFIED if column == best else others for column in range(len(row))]
    return [Verdict.CANONICAL if 1 - sum(row) >= threshold else Verdict.UNCERTAIN] * len(row)


@pytest.mark.parametrize("threshold", ["0.5", "0.7", "0.8", "0.9", "0.95", "0.70005", "1"])
@pytest.mark.parametrize("mods", [1, 3])
def test_verdicts_equal_those_of_exact_arithmetic(threshold, mods):
    random = np.random.default_rng(0)
    twentieths = random.multinomial(20, random.dirichlet([0.4] * (mods + 1), 500))[:, 1:]
    expected = [
        exact_verdicts([Fraction(count, 20) for count in row], Fraction(threshold))
        for row in twentieths.tolist()
    ]
    assert apply_threshold(twentieths / 20, float(threshold)).tolist() == expected
