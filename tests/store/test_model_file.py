import datetime
import io
import json
import os
import zipfile
from dataclasses import dataclass
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge

import granum as gr
from granum.store import archive, classes, model_file, unpacking


@dataclass(frozen=True)
class Pointers:
    targets: np.ndarray
    names: tuple[str, ...] = ()

    def check(self):
        if not (self.targets < len(self.targets)).all():
            raise gr.GranumError("a pointer is out of range")


class Holder(BaseEstimator):
    def __init__(self, option=None):
        self.option = option

    def fit(self, value):
        self.value_ = value
        return self

    def _check_fitted(self):
        if isinstance(self.value_, str) and self.value_ == "inconsistent":
            raise gr.GranumError("its parts disagree")


@pytest.fixture(autouse=True)
def known_classes(monkeypatch):
    toys = {kind.__name__: kind for kind in (Holder, Pointers)}
    monkeypatch.setattr(classes, "_NAMES", {f"{__name__}.{name}": name for name in toys})
    monkeypatch.setattr(unpacking, "stored_class", lambda name: toys.get(name) or classes.stored_class(name))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.granum"


def round_trip(value, path):
    gr.save(Holder().fit(value), path)
    return gr.load(path).value_


def rewrite(path, change_manifest=lambda manifest: None, members=(), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(contents["manifest.json"])
    change_manifest(manifest)
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, content in {**contents, "manifest.json": json.dumps(manifest), **dict(members)}.items():
            new.writestr(name, content)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


PLAIN_VALUES = [
    *(None, True, 2**80, -0.0, 0.1, float("nan"), float("-inf"), "é\0\ud800", b"\xff", Decimal("1.10")),
    *(np.float32(0.1), np.float64(2), np.uint64(2**64 - 1), np.True_, np.datetime64("2026-01-01T00:00:00.123456789")),
    *(datetime.date(2026, 1, 2), datetime.time(1, 2, 3), datetime.timedelta(-1, 2, 3), datetime.datetime(2026, 1, 2)),
    datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    {1: (2, [3]), "1": {}, (1, 2): {"array": 0}},
]


@pytest.mark.parametrize("value", PLAIN_VALUES, ids=ascii)
def test_plain_values_come_back_as_they_went_in(value, path):
    assert repr(round_trip(value, path)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4),
        np.asfortranarray(np.arange(12, dtype=np.float32).reshape(3, 4)),
        np.arange(24).reshape(4, 6)[::2, ::-3],
        np.arange(1_000_000),
        np.array(3),
        np.empty((0, 3)),
        np.array(["a", "béé"]),
        np.array([True, False]),
        np.array(["2026-01-01"], "M8[D]"),
        np.array([(1, 2.5)], [("child", "u4"), ("value", "f8")]),
        np.array([1, "1", None, 1.5, (1, 2)], object),
        np.array(["a", "bc"], np.dtypes.StringDType()),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_keep_values_type_and_layout(array, path):
    loaded = round_trip(array, path)
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.fnc == array.flags.fnc


def test_sparse_matrices_and_the_other_byte_order(path):
    matrix = sparse.random_array((5, 7), density=0.3, format="csr", rng=np.random.default_rng(0))
    assert (round_trip(matrix, path) != matrix).nnz == 0
    np.testing.assert_array_equal(round_trip(np.arange(3, dtype=">i4"), path), np.arange(3, dtype="i4"), strict=True)


def test_a_shared_record_is_stored_once(path):
    shared = Pointers(np.arange(1000), ("a",))
    first, second = round_trip([Holder(1).fit(shared), Holder(Holder()).fit(shared)], path)
    assert first.value_ is second.value_
    assert (first.option, type(second.option)) == (1, Holder)
    assert list(np.load(path)) == ["manifest.json", "0"]


def test_one_model_gives_one_file(path):
    contents = set()
    for _ in range(2):
        gr.save(Holder(np.random.RandomState(0)).fit(np.arange(3)), path)
        contents.add(path.read_bytes())
    assert len(contents) == 1


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Holder([Ridge()]).fit(1), r"model\.option\[0\] is a sklearn.*Ridge"),
        (Holder().fit({"loss": len}), r"model\.value_\['loss'\] is the callable len"),
        (type("Mine", (Holder,), {})().fit(1), "Mine"),
        (Holder(), "not a fitted estimator"),
        (Holder().fit(holding_itself()), "nested more than"),
    ],
)
def test_what_cannot_be_saved_is_named_before_anything_is_written(model, cause, path):
    with pytest.raises(gr.GranumError, match=cause):
        gr.save(model, path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(failure, path, monkeypatch):
    def fail(file, *_):
        file.write(b"half")
        raise failure

    gr.save(Holder().fit("old"), path)
    monkeypatch.setattr(model_file, "write_archive", fail)
    with pytest.raises((gr.GranumError, KeyboardInterrupt)):
        gr.save(Holder().fit("new"), path)
    assert gr.load(path).value_ == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_follows_a_link_and_keeps_permissions(path):
    gr.save(Holder().fit("old"), path)
    path.chmod(0o640)
    (link := path.with_name("current")).symlink_to(path.name)
    gr.save(Holder().fit("new"), link)
    assert link.is_symlink()
    assert (gr.load(path).value_, path.stat().st_mode & 0o777) == ("new", 0o640)


def test_no_flipped_byte_or_cut_goes_unnoticed(path):
    gr.save(Holder().fit(Pointers(np.arange(5))), path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(gr.GranumError):
            gr.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        try:
            assert gr.load(path).value_.targets.tolist() == [0, 1, 2, 3, 4]  # the byte was one that zip ignores
        except gr.GranumError as error:
            assert "model file" in str(error)  # noqa: PT017


def set_value(value):
    return lambda manifest: manifest["objects"][-1]["fitted"].update(value_=value)


def chain(manifest):
    links = [{"class": "Holder", "parameters": {"option": {"object": n}}, "fitted": {}} for n in range(1, 100)]
    manifest["objects"] += links


@pytest.mark.parametrize(
    ("alteration", "cause"),
    [
        ({"change_manifest": lambda manifest: manifest.update(version=2)}, "newer format.*Upgrade"),
        ({"change_manifest": lambda m: m.update(written_by="99.0", objects=[{"class": "Later"}])}, "Upgrade"),
        ({"change_manifest": lambda manifest: manifest.update(objects=[{"class": "os.system"}])}, "does not have"),
        ({"change_manifest": lambda manifest: manifest.update(model=3)}, "no fitted estimator"),
        ({"change_manifest": lambda m: m["objects"][0]["fields"].update(names={"tuple": [1]})}, "wrong type"),
        ({"change_manifest": lambda m: m["objects"][-1]["fitted"].update(__class__=1)}, "no fitted attribute"),
        ({"change_manifest": set_value({"object": 1})}, "refers to a part"),
        ({"change_manifest": set_value({"array": -1})}, "refers to a part"),
        ({"change_manifest": set_value({"scalar": ["O", "00" * 8]})}, "scalar of type"),
        ({"change_manifest": set_value({"csr": [4, 2, *[{"array": 0}] * 3]})}, "damaged"),
        ({"change_manifest": set_value("inconsistent")}, "parts disagree"),
        ({"change_manifest": chain}, "nested more than"),
        ({"members": {"manifest.json": "[" * 100_000}}, "damaged"),
        ({"members": {"0.npy": npy(np.array([9]))}}, "pointer is out of range"),
        ({"members": {"0.npy": npy(np.array([None]))}}, "type and shape"),
        ({"members": {"0.npy": npy(np.arange(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")}}, "shape"),
        ({"members": {"0.npy": npy(np.array([2], np.uint8).view(bool))}}, "booleans"),
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
    ],
)
def test_an_altered_file_is_refused(alteration, cause, path):
    gr.save(Holder().fit(Pointers(np.arange(5))), path)
    rewrite(path, **alteration)
    with pytest.raises(gr.GranumError, match=cause):
        gr.load(path)


@pytest.mark.parametrize("limit", ["MOST_MANIFEST_BYTES", "MOST_ARRAYS"])
def test_limits_hold_for_saving_and_loading_alike(limit, path, monkeypatch):
    model = Holder().fit([np.arange(2), np.arange(3)])
    gr.save(model, path)
    monkeypatch.setattr(archive, limit, 1)
    for action in (lambda: gr.load(path), lambda: gr.save(model, path)):
        with pytest.raises(gr.GranumError, match="the limit is 1"):
            action()


def test_wrong_paths(path):
    with pytest.raises(gr.GranumError, match="No such file"):
        gr.load(path)
    with pytest.raises(gr.GranumError, match="no folder"):
        gr.save(Holder().fit(1), path / "model.granum")
    path.write_text("a,b\n")
    with pytest.raises(gr.GranumError, match="not a Granum model"):
        gr.load(path)
