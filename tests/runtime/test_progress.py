import pytest

import granum as gr
from granum.runtime import progress


@pytest.mark.parametrize(("wanted", "shown"), [(True, True), (False, False), (None, False)])
def test_only_the_outer_bar_shows_and_its_text_stays_text(wanted, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with (
        gr.config(progress=wanted),
        progress.Progress("[bold]outer", 2) as outer,
        progress.Progress("inner", 2) as inner,
    ):
        outer.advance()
        inner.advance()
    printed = capsys.readouterr()
    assert ("[bold]outer" in printed.err) == shown
    assert "inner" not in printed.err
    assert not printed.out
