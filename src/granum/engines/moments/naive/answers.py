"""What naive Bayes says of rows."""

from typing import Literal

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.factors import normalise, pick_winners, unpad
from granum.engines.moments.naive.model import NaiveModel
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions

Answer = Literal["classes", "probabilities", "logs"]


def answer(model: NaiveModel, blocks: Blocks, wanted: Answer) -> tuple[Array, Array, bool]:
    """For arranged rows; then each number's values that fit no pair, and whether any row fitted no class."""
    factors, n_classes = model.factors, model.factors.n_groups
    result = np.empty(blocks.n_rows, np.int64) if wanted == "classes" else np.empty((blocks.n_rows, n_classes))

    def score(start: int, stop: int) -> tuple[Array, bool]:
        own, unseen = result[start:stop], np.zeros(blocks.widths[0], np.int64)
        scores = factors.scores(blocks, start, stop, unseen)
        if wanted == "classes" and pick_winners(scores, own):
            return unseen, False
        if wanted == "logs":
            unpad(scores, own)
        totals = normalise(scores, model.log_prior)
        failed = totals == -np.inf
        if wanted == "classes":
            own[:] = scores.argmax(axis=1)
        elif wanted == "probabilities":
            unpad(scores, own)
        else:
            own[failed], totals[failed] = model.log_prior[:n_classes], 0
            own -= totals[:, None]
        return unseen, bool(failed.any())

    parts = map_partitions(score, blocks.n_rows, factors.partition_rows(blocks))
    unseen = sum((missed for missed, _ in parts), np.zeros(blocks.widths[0], np.int64))
    return result, unseen, any(failed for _, failed in parts)
