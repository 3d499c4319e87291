import json
import zipfile

import numpy as np
import pytest

import granum as gr
from granum import rl
from tests.rl.worlds import AGENTS, small_mdp
from tests.store import agents, released
from tests.store.test_model_file import rewrite
from tests.store.test_released import altered_arrays, altered_manifests

RECORD = sorted(released.FOLDER.parent.glob("format-*/agents/*.granum"))


@pytest.mark.parametrize("path", RECORD, ids=lambda path: path.stem)
def test_a_released_agent_opens_acts_and_goes_on_learning_the_same(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    for name, values in agents.outputs(gr.load(path), expected["states"]).items():
        np.testing.assert_allclose(values, expected["outputs"][name], rtol=1e-3, atol=1e-5)  # networks are float32


def test_every_agent_is_in_the_record():
    assert {kind.__name__ for kind in AGENTS} <= {path.stem for path in RECORD}, "run: python -m tests.store.released"


@pytest.mark.filterwarnings("ignore::granum.GranumWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [rl.Sarsa, rl.TDLambda, rl.Dyna, rl.PrioritizedSweeping, rl.Reinforce])
def test_an_altered_agent_is_refused_or_goes_on_learning(kind, tmp_path):
    whole, path = (released.FOLDER / "agents" / f"{kind.__name__}.granum").read_bytes(), tmp_path / "agent.granum"
    path.write_bytes(whole)
    with zipfile.ZipFile(path) as archive, np.load(path) as members:
        manifest = json.loads(archive.read("manifest.json"))
        arrays = {name: members[name] for name in members if name != "manifest.json"}
    refused, mdp = 0, small_mdp()
    # The tabular agents' manifests are alike.
    for members in (
        *altered_arrays(arrays),
        *(altered_manifests(manifest) if kind in (rl.Sarsa, rl.Reinforce) else ()),
    ):
        path.write_bytes(whole)
        rewrite(path, members=members)
        try:
            agent = gr.load(path)
            agent.update(1, 0, 1, 2)
            assert agent.learn(mdp, 20).act(1) in range(3)
        except gr.GranumError:
            refused += 1
    assert refused
