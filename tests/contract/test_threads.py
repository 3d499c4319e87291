"""One seed gives one model: at any thread count, from several threads, and after a fork. Long work can be stopped."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import granum as gr
from granum.runtime.progress import Progress
from tests.contract.subjects import PUBLIC, assert_same, each, has, mixed, numeric, outputs, takes_sparse


@each()
@pytest.mark.parametrize(("table", "n_rows"), [(numeric, 10_000), (mixed, 600)])
def test_the_number_of_threads_does_not_change_the_model(model, table, n_rows):
    X, y = table(model, n_rows)
    X = pd.DataFrame(X)
    with gr.config(threads=1):
        expected = outputs(clone(model).fit(X, y), X)
    with gr.config(threads=3):
        assert_same(outputs(model.fit(X, y), X), expected)


@each()
def test_several_threads_can_fit_and_share_a_model(model):
    X, y = mixed(model)
    expected = outputs(clone(model).fit(X, y), X)
    model.fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(lambda: outputs(clone(model).fit(X, y), X)) for _ in range(3)]
        jobs += [pool.submit(outputs, model, X) for _ in range(6)]
        for job in jobs:
            assert_same(job.result(), expected)


@each(among=PUBLIC)
@pytest.mark.skipif(sys.platform != "linux", reason="fork is the usual start only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_fits_the_same_model(model):
    columns, y = mixed(model, 500)
    X = pd.DataFrame(columns)
    with gr.config(threads=2):
        expected = outputs(model.fit(X, y), X)  # starts the pool that the child must not wait for
        child = multiprocessing.get_context("fork").Process(
            target=lambda: assert_same(outputs(model.fit(X, y), X), expected)
        )
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def run_without(libraries, cases):
    """Fit and predict in a new process in which the libraries cannot be imported."""
    script = f"""
import pickle, sys
class Absent:
    def find_spec(self, name, *_):
        if name in {libraries!r}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
for model, X, y in pickle.load(sys.stdin.buffer):
    model.fit(X, y)
    if hasattr(model, "predict"):
        model.predict(X)
"""
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(cases), capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()


def test_numpy_sparse_and_pandas_input_never_need_polars():
    cases = []
    for model in PUBLIC:
        (X, y), (columns, labels) = numeric(model), mixed(model)
        cases += [(model, X, y), (model, pd.DataFrame(columns), pd.Series(labels))]
        cases += [(model, sparse.csr_array(X), y)] * takes_sparse(model)
    run_without(["polars"], cases)


def test_pandas_and_arrow_are_optional():
    run_without(["pandas", "pyarrow"], [(model, *mixed(model)) for model in PUBLIC])


@each(has("n_estimators"))
def test_long_work_reports_progress_and_stops_at_ctrl_c(model, monkeypatch):
    X, y = numeric(model, 2000)
    expected = outputs(model.fit(X, y), X)
    steps, first = [], threading.Lock()

    def advance(self, amount=1):
        steps.append(amount)
        if first.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=20_000).fit(X, y)
    monkeypatch.undo()
    assert 0 < len(steps) < 5000
    assert_same(outputs(model, X), expected)
