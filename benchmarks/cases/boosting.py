"""Gradient boosting: 100 rounds of trees with 31 leaves, at a learning rate of 0.1, with no early stopping."""

from dataclasses import replace

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry


def _granum(table: tables.Table, rounds: int) -> Entry:
    import granum as gr

    kind = gr.GradientBoostingClassifier if table.classes else gr.GradientBoostingRegressor
    return estimator_entry(lambda: kind(rounds, learning_rate=0.1, max_leaf_nodes=31, early_stopping=False), table)


def _lightgbm(table: tables.Table, rounds: int, **options) -> Entry:
    import lightgbm

    kind = lightgbm.LGBMClassifier if table.classes else lightgbm.LGBMRegressor
    return estimator_entry(lambda: kind(n_estimators=rounds, verbose=-1, **options), table.with_declared_categories())


def _xgboost(table: tables.Table, rounds: int) -> Entry:
    import xgboost

    kind = xgboost.XGBClassifier if table.classes else xgboost.XGBRegressor
    options = {"learning_rate": 0.1, "max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"}
    return estimator_entry(
        lambda: kind(n_estimators=rounds, enable_categorical=True, **options), table.with_declared_categories()
    )


def _case(table: tables.Table, rounds: int = 100) -> Case:
    entries = {
        OURS: lambda: _granum(table, rounds),
        "LightGBM": lambda: _lightgbm(table, rounds),
        "LightGBM-quantized": lambda: _lightgbm(table, rounds, use_quantized_grad=True),
        "XGBoost": lambda: _xgboost(table, rounds),
    }
    return Case(entries, table.measure)


CASES = {
    "boosting/tall": lambda: _case(tables.tall()),
    "boosting/tall-numbers": lambda: _case(tables.tall(classes=False)),
    "boosting/flights": lambda: _case(tables.flights()),
    "boosting/flights-numbers": lambda: _case(tables.flights(classes=False)),
    "boosting/adult": lambda: _case(tables.adult()),
    "boosting/letter": lambda: _case(tables.letter()),
    "boosting/images-10-rounds": lambda: _case(tables.images(), rounds=10),
    "boosting/uneven-20-rounds": lambda: _case(tables.uneven(), rounds=20),
    "boosting/words": lambda: _case(tables.words()),
    "boosting/1000-rows": lambda: _case(tables.tall(1000, 2000)),
    "boosting/one-row": lambda: replace(_case(tables.tall(20_000, 1)), quality="", calls=50),
}
