"""A model's scores in plain words."""

from scipy.special import softmax

from granum.auto.head import Head
from granum.auto.model import AutoModel
from granum.evaluation.printing import counted, figure
from granum.evaluation.scores import Scores

_RARE = 0.25  # of the rows: accuracy then says little
_MOST_TARGETS = 8


def verdict(model: AutoModel) -> list[str]:
    """Sentences, the most important first."""
    scores, baseline, lines = model.scores_, model.baseline_scores_, []
    if not any(head.learned for head in model.heads_):
        lines.append("Nothing was learned: the model beats guessing by no more than chance could. Do not rely on it.")
    if model.task_ == "multilabel":
        if "micro_f1" in scores:
            lines.append(
                f"Over all {counted(len(model.heads_), 'label')}, its F1 score is {_share(scores, 'micro_f1')}, against"
                f" {baseline.get('micro_f1', 0):.0%} for guessing."
            )
        lines.append(f"It gets every label of a row right for {_share(scores, 'exact_match')} of new rows.")
    else:
        for place, head in enumerate(model.heads_[:_MOST_TARGETS]):
            prefix = f"{head.name or place}: " * (model.task_ == "multitask")
            lines += [prefix + line for line in _of_target(head, scores, baseline, prefix)]
    held_out = "from groups it had not seen" if model.group is not None else "that it had not seen"
    held_out = "later than those it learned from" if model.time is not None else held_out
    lines.append(f"These figures are from {counted(scores.n_rows, 'row')} {held_out}; the ranges are 95% intervals.")
    return lines


def unlabelled_verdict(model: AutoModel) -> str | None:
    if not model.n_unlabelled_:
        return None
    rows, used = counted(model.n_unlabelled_, "row"), [head.used_unlabelled for head in model.heads_]
    if any(used):
        return f"The {rows} without a label measurably helped, and the model uses them."
    if False in used:
        return f"Learning from the {rows} without a label was tried. It did not measurably help, and is not used."
    return f"The {rows} without a label were left out."


def _share(scores: Scores, name: str) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(*scores.estimates[name])


def _of_target(head: Head, scores: Scores, baseline: Scores, prefix: str) -> list[str]:
    if head.classes is None:
        error, low, high = scores.estimates[prefix + "mae"]
        lines = [
            f"Its predictions are off by {figure(error)} on average ({figure(low, error)} to {figure(high, error)}),"
            f" against {figure(baseline[prefix + 'mae'])} for guessing the mean. It explains"
            f" {max(scores[prefix + 'r2'], 0):.1%} of the variation."
        ]
        if head.spread and 0.9 in head.spread.coverage:
            lines.append(f"Its 90% prediction intervals held the truth for {head.spread.coverage[0.9]:.1%} of rows.")
        return lines
    decision, labels = head.decision, head.classes.tolist()
    lines = [
        f"It is right for {_share(scores, prefix + 'accuracy')} of new rows, against"
        f" {baseline[prefix + 'accuracy']:.1%} for always giving the same answer."
    ]
    shares = softmax(head.blend.scale.prior)
    has_rule = decision.threshold is not None or decision.costs is not None
    if (
        decision.positive is not None
        and prefix + "recall" in scores
        and (has_rule or shares[decision.positive] < _RARE)
    ):
        name = f"{labels[decision.positive]!r:.50}"
        found = f"It finds {_share(scores, prefix + 'recall')} of the rows of {name} (recall)"
        if prefix + "precision" in scores:
            found += f", and is right {_share(scores, prefix + 'precision')} of the times that it says so (precision)"
        lines.insert(0, found + ".")
    elif shares.min() < _RARE / len(shares):
        lines.append(
            f"With each class counting equally, it is right for {_share(scores, prefix + 'balanced_accuracy')}."
        )
    if decision.threshold is not None:
        lines.append(f"It says {labels[decision.positive or 0]!r:.50} from a probability of {decision.threshold:.3g}.")
    if prefix + "cost" in scores:
        cost, trivial = scores[prefix + "cost"], baseline[prefix + "cost"]
        lines.append(
            f"Its mistakes cost {figure(cost)} a row, against {figure(trivial)} for the cheapest fixed answer."
        )
    return lines
