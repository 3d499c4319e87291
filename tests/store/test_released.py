import copy
import json
import zipfile

import numpy as np
import pytest

import granum as gr
from tests.contract.subjects import PUBLIC, name_of
from tests.store import released
from tests.store.test_model_file import npy, rewrite

RECORD = sorted(released.FOLDER.parent.glob("format-*/*.granum"))


def assert_predicts_as_recorded(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = released.outputs(gr.load(path), expected["rows"])
    for method, values in expected["outputs"].items():
        if np.asarray(values).dtype.kind == "f":  # another processor may add in another order
            np.testing.assert_allclose(found[method], values, rtol=1e-9, atol=1e-12)
        else:
            assert found[method] == values


@pytest.mark.parametrize("path", RECORD, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_opens_and_predicts_the_same(path):
    assert_predicts_as_recorded(path)


def test_every_public_estimator_is_in_the_record():
    missing = set(map(name_of, PUBLIC)) - {path.stem for path in RECORD}
    assert not missing, "run: python -m tests.store.released"


def test_the_script_writes_a_record_that_passes(tmp_path):
    released.write_missing(tmp_path)
    for estimator in PUBLIC:
        assert_predicts_as_recorded(tmp_path / f"{name_of(estimator)}.granum")


def altered_manifests(manifest):
    """Each named value in turn left out, or replaced by one of another kind or size."""
    for number, entry in enumerate(manifest["objects"]):
        part = "fields" if "fields" in entry else "fitted"
        for name in entry.get(part, ()):
            for value in (..., None, -1, 10**6, "x", {"tuple": []}, {"array": 0}, {"object": 0}):
                altered = copy.deepcopy(manifest)
                altered["objects"][number][part][name] = value
                if value is ...:
                    del altered["objects"][number][part][name]
                yield {"manifest.json": json.dumps(altered)}


def altered_arrays(arrays):
    for name, array in arrays.items():
        noise = np.frombuffer(np.random.default_rng(0).bytes(array.nbytes), array.dtype).reshape(array.shape)
        for altered in (array[:-1], array[:0], array[::-1], array[None], np.concatenate([array] * 2), noise):
            yield {f"{name}.npy": npy(altered)}


@pytest.mark.filterwarnings("ignore::granum.GranumWarning")
@pytest.mark.parametrize("estimator", PUBLIC, ids=name_of)
def test_an_altered_model_is_refused_or_predicts(estimator, tmp_path):
    model = released.small_model(estimator)
    rows = released.ROWS[:4]
    shapes = [np.shape(result) for result in released.outputs(model, rows).values()]
    gr.save(model, path := tmp_path / "model.granum")
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive, np.load(path) as members:
        manifest = json.loads(archive.read("manifest.json"))
        arrays = {name: members[name] for name in members if name != "manifest.json"}
    refused = 0
    for members in (*altered_manifests(manifest), *altered_arrays(arrays)):
        path.write_bytes(whole)
        rewrite(path, members=members)
        try:
            assert [np.shape(result) for result in released.outputs(gr.load(path), rows).values()] == shapes
        except gr.GranumError:
            refused += 1
    assert refused
