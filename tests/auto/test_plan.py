import numpy as np
import pytest

from granum.auto.candidates import suited_families
from granum.auto.fitting import shared_folds
from granum.auto.goals import Goal
from granum.auto.plan import make_plan
from granum.auto.search import Search
from granum.auto.target import Target
from granum.table.encoding import learn_encoding


@pytest.mark.parametrize("n_rows", [2, 3, 7, 300, 3000, 40_000])
@pytest.mark.parametrize("keys", ["", "g", "t", "gt"])
def test_no_model_learns_from_or_is_chosen_by_what_scores_it(n_rows, keys):
    if n_rows < 300 and keys:
        n_rows += 40
    random = np.random.default_rng(0)
    times, labelled = np.sort(random.integers(0, n_rows, n_rows)), (random.random(n_rows) < 0.8) | (n_rows < 10)
    groups = (np.arange(n_rows) + random.integers(0, 4, n_rows)) // 3
    goal = Goal("y", random.normal(size=n_rows), labelled, None)
    plan = make_plan(
        shared_folds([goal], groups if "g" in keys else None, times if "t" in keys else None, 0), labelled, 1
    )

    def assert_apart(earlier, later):
        assert labelled[later].all()
        assert not np.isin(later, earlier).any()
        assert "g" not in keys or not np.isin(groups[later], groups[earlier]).any()
        assert "t" not in keys or times[earlier].max() < times[later].min()

    assert len(plan.final.sample.train) == n_rows
    assert plan.scored
    for contest in plan.scored:
        assert_apart(contest.sample.train, contest.sample.test)
        for check in contest.checks:
            assert_apart(np.append(check.sample.train, check.rows), contest.sample.test)
    for check in (check for contest in (plan.final, *plan.scored) for check in contest.checks):
        assert_apart(check.sample.train, check.rows)


def test_a_folds_labels_have_no_effect_on_its_predictions():
    random = np.random.default_rng(0)
    X, labelled = random.normal(size=(150, 3)), np.ones(150, bool)
    y = (X[:, 0] + random.normal(size=150) > 0).astype(np.int32)
    plan = make_plan(shared_folds([Goal("y", y, labelled, np.arange(2))], None, None, 0), labelled, 1)

    def held_out(y):
        search = Search(target := Target(learn_encoding(X), y, labelled, None, np.arange(2)), plan)
        for family in suited_families(target, 0, 1, False):
            search.try_family(family)
        return [standing.held_out() for standing in search.standings[1:]]

    flipped = y.copy()
    flipped[plan.scored[2].sample.test] ^= 1
    assert [np.array_equal(*pair) for pair in zip(held_out(y), held_out(flipped), strict=True)] == [0, 0, 1, 0, 0]
