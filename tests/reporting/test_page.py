import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import granum as gr

MARKUP = '<img src=x onerror="alert(1)">'
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=240), MARKUP: RANDOM.choice(["<b>", "</table>"], 240), "c": 1e9})
SIGNAL = X["a"] + (X[MARKUP] == "<b>") + RANDOM.normal(0, 0.5, 240)
TARGETS = {
    "two classes": {"y": np.where(SIGNAL > 1.7, "<script>", "no")},
    "many classes": {"y": pd.qcut(SIGNAL, 15, labels=False).astype(str)},
    "partly blank": {"y": np.where(np.arange(240) % 3, SIGNAL > 0, None)},
    "numbers": {"y": SIGNAL * 1e-9},
    "labels": {"y": SIGNAL > 0, "z": SIGNAL > 1},
    "mixed": {"y": SIGNAL > 0, "z": SIGNAL},
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data + " "


@pytest.mark.parametrize("kind", TARGETS)
def test_a_saved_model_gives_a_whole_offline_page_in_which_names_stay_text(kind, tmp_path):
    model = gr.fit(
        X.assign(**TARGETS[kind]),
        list(TARGETS[kind]),
        learner="GradientBoosting",
        learner_settings={"n_estimators": 25},
    )
    gr.save(model, tmp_path / "model.granum")
    gr.report(gr.load(tmp_path / "model.granum"), tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    page = Page(html)
    assert html == gr.report(model).html
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link", "src", "href", "onerror"}
    for part in (MARKUP, "Leaderboard", "Overfitting", "Representativeness", "Column importance", "A small tree"):
        assert part in page.text
    assert not {"nan", "None"} & set(page.text.split())
    assert ("without a label" in page.text) == (kind == "partly blank")


def test_shuffled_labels_and_a_notebook():
    page = gr.report(gr.AutoModel().fit(X, RANDOM.permutation(SIGNAL > 0)))
    assert '<div class="warning" id="verdict"><p>Nothing was learned' in page.html
    assert Page(page._repr_html_()).tags == {"iframe", "sandbox", "srcdoc", "style"}


def test_only_a_model_from_fit_has_a_report():
    with pytest.raises(gr.GranumError, match="learner="):
        gr.report(gr.Ridge())


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")
def test_a_browser_sees_the_verdict_first(tmp_path):
    wide = np.random.default_rng(0).normal(size=(240, 300))
    gr.report(gr.AutoModel(learner="Ridge").fit(wide, wide[:, :200].sum(axis=1)), path := tmp_path / "page.html")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    seen = subprocess.run(["chromium", *options, "--dump-dom", path.as_uri()], capture_output=True, timeout=120)
    text = Page(seen.stdout.decode().partition("<body>")[2]).text
    assert text.index("off by") < text.index("x299") < text.index("Leaderboard")
