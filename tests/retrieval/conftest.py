import functools

import pytest

from epivot.retrieval import Gallery, Identifier
from epivot.retrieval.models import Models
from epivot.sim import photograph


@pytest.fixture(scope="session")
def views():
    """Eight sides of a simulated object, by name."""
    return functools.cache(photograph)


@pytest.fixture(scope="session")
def models():
    return Models()


@pytest.fixture(scope="session")
def reranker(models):
    return models.reranker


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "gallery.db") as opened:
        yield opened


@pytest.fixture
def loaded_once(models, monkeypatch):
    """Identifiers share the session's real engines instead of loading their own."""
    monkeypatch.setattr("epivot.retrieval.identifier.Models", lambda *_: models)


@pytest.fixture
def identifier(gallery, loaded_once):
    return Identifier(gallery)


@pytest.fixture
def described(reranker, monkeypatch):
    """The crops that have gone through the backbone."""
    crops, describe = [], reranker.describer.describe
    monkeypatch.setattr(reranker.describer, "describe", lambda rgb: crops.append(rgb) or describe(rgb))
    return crops
