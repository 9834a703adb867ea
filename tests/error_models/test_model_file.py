import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import firstpath as fp
from firstpath.core.measurements import Ids, Measurements
from firstpath.error_models import model_file
from firstpath.error_models.range_likelihood import CORRECTED, P_NLOS, SIGMA
from firstpath.error_models.registry import METHODS
from tools.fuzz_model_file import add_checksum, corrupt_file, is_refused

VERSION_1, VERSION_2 = (Path(__file__).parent / f"version_{version}" for version in (1, 2))
FIXTURES = [VERSION_1 / "posterior.model", VERSION_1 / "adaptive.model", VERSION_2 / "posterior.model"]
every_fixture = pytest.mark.parametrize(
    "source", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "site.model").write_bytes((VERSION_1 / "posterior.model").read_bytes())
    return tmp_path / "site.model"


@pytest.mark.parametrize("method", METHODS)
def test_a_model_survives_save_load_and_pickle(method, tmp_path):
    site = fp.simulate(points=12, rounds=20, waveforms=True)
    model = fp.fit(site.survey, method=method)
    model.save(tmp_path / "site.model")
    for copy in (fp.load(tmp_path / "site.model"), pickle.loads(pickle.dumps(model))):
        assert (copy.method, copy.needs, copy.report) == (method, model.needs, model.report)
        np.testing.assert_allclose(
            copy.predict_likelihoods(site.walk), model.predict_likelihoods(site.walk), rtol=1e-12
        )


@every_fixture
def test_stored_file_gives_its_recorded_likelihoods(source):
    expected = json.loads(source.with_name("expected.json").read_text())
    rows = Measurements(
        {k: np.array(v) for k, v in expected["rows"].items()},
        {"anchor": Ids.from_values(expected["anchors"])},
    )
    range_likelihoods = fp.load(source).predict_likelihoods(rows)
    np.testing.assert_allclose(
        range_likelihoods[:, [P_NLOS, CORRECTED, SIGMA]], expected[source.stem], atol=1e-6
    )


@every_fixture
def test_stored_file_is_saved_again_unchanged(source, tmp_path):
    fp.load(source).save(tmp_path / "copy.model")
    assert (tmp_path / "copy.model").read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "not a firstpath model"),
        (lambda content: pickle.dumps({}), "not a firstpath model"),
        (lambda content: content[:30], "truncated or altered"),
        (lambda content: content[:-1], "truncated or altered"),
        (lambda content: content[:-9] + b"x" + content[-8:], "truncated or altered"),
        (lambda content: content.replace(b"model 1", b"model 99", 1), "version 99.* upgrade"),
        (lambda content: add_checksum(b"[" * 100_000), "malformed"),
        (
            lambda content: add_checksum(content.split(b"\n", 1)[1].replace(b'"range"', b'"angle"')),
            "angle.*upgrade",
        ),
    ],
)
def test_a_bad_file_is_refused_by_name(path, corrupt, message):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(fp.InputError, match=f"site.model cannot be loaded: .*{message}"):
        fp.load(path)


@every_fixture
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corruption_with_a_valid_checksum_is_refused_or_safe(source, path):
    rng, content, refused = random.Random(0), source.read_bytes(), []
    for _ in range(300):
        path.write_bytes(corrupt_file(content, rng))
        refused.append(is_refused(path))
    assert 0 < sum(refused) < 300


def test_past_the_size_limit_nothing_is_read_or_replaced(path, monkeypatch):
    model, content = fp.load(path), path.read_bytes()
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 100)
    for call in (fp.load, model.save):
        with pytest.raises(fp.InputError, match="larger than the limit"):
            call(path)
    assert path.read_bytes() == content
