"""Naive Bayes, beside whichever of scikit-learn's classes suits the table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import naive_bayes

import granum as gr
from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry
from benchmarks.tables import Table


def _ours(table: Table, distributions: str | None = None) -> Entry:
    """The first prediction turns the counts into tables, so it is timed with the fit."""
    first_row = table.X_test[:1]

    def fit() -> Any:
        model = gr.NaiveBayes(distributions).fit(table.X, table.y)
        model.predict(first_row)
        return model

    return Entry(fit, lambda model: model.predict(table.X_test), table.score)


def _case(table: Table, peer: str = "GaussianNB", distributions: str | None = None, calls: int = 1) -> Case:
    entries = {
        OURS: lambda: _ours(table, distributions),
        "scikit-learn": lambda: estimator_entry(getattr(naive_bayes, peer), table),
    }
    return Case(entries, table.measure, calls)


def _mixed_peer(table: Table) -> Entry:
    """What a user of scikit-learn must write: one model for the numbers and one for the categories, multiplied."""
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

    numbers = table.X.select_dtypes("number").columns
    categories = [name for name, column in table.X.items() if pd.api.types.is_string_dtype(column.dtype)]

    def fit() -> Any:
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1)
        gaussian = make_pipeline(SimpleImputer(), naive_bayes.GaussianNB())
        categorical = make_pipeline(codes, FunctionTransformer(lambda X: X + 1), naive_bayes.CategoricalNB())
        return gaussian.fit(table.X[numbers], table.y), categorical.fit(table.X[categories], table.y)

    def predict(models: Any) -> np.ndarray:
        logs = models[0].predict_log_proba(table.X_test[numbers]) + models[1].predict_log_proba(
            table.X_test[categories]
        )
        return (logs - models[1][-1].class_log_prior_).argmax(axis=1)

    return Entry(fit, predict, table.score)


def _mixed(table: Table) -> Case:
    table = _changed(table, lambda X: X.select_dtypes(exclude="datetimetz"))  # the peer takes no times
    entries = {OURS: lambda: _ours(table), "scikit-learn": lambda: _mixed_peer(table)}
    return Case(entries, table.measure)


def _changed(table: Table, change: Any) -> Table:
    return replace(table, X=change(table.X), X_test=change(table.X_test))


def _many_words() -> Table:
    """The stories, fifty times over."""
    table = tables.words()
    rows, test_rows = (np.tile(np.arange(len(y)), 50) for y in (table.y, table.y_test))
    return Table(table.X[rows], table.y[rows], table.X_test[test_rows], table.y_test[test_rows])


CASES = {
    "bayes/tall": lambda: _case(tables.tall()),
    "bayes/tall-dataframe": lambda: _case(_changed(tables.tall(), lambda X: pd.DataFrame(X).add_prefix("c"))),
    "bayes/images": lambda: _case(tables.images()),
    "bayes/images-multinomial": lambda: _case(tables.images(), "MultinomialNB", "multinomial"),
    "bayes/images-bernoulli": lambda: _case(tables.images(), "BernoulliNB", "bernoulli"),
    "bayes/uneven": lambda: _case(_changed(tables.uneven(), np.nan_to_num)),
    "bayes/letter": lambda: _case(tables.letter()),
    "bayes/letter-categorical": lambda: _case(tables.letter(), "CategoricalNB", "categorical"),
    "bayes/adult": lambda: _mixed(tables.adult()),
    "bayes/flights": lambda: _mixed(tables.flights()),
    "bayes/words": lambda: _case(tables.words(), "MultinomialNB", calls=10),
    "bayes/many-words": lambda: _case(_many_words(), "MultinomialNB"),
    "bayes/500-rows": lambda: _case(tables.small(), calls=10),
}
