"""Fixtures for the tests of the compiler."""

import pytest

from tests.support.imitations import imitate_dots
from tests.support.machines import as_if_large
from tilejit.runtime.specialize.reporting import collect_remarks


@pytest.fixture(autouse=True)
def imitated_dots(monkeypatch):
    amx = imitate_dots(monkeypatch)
    yield
    assert not amx, "AMX's registers were not released"


@pytest.fixture
def large(monkeypatch):
    as_if_large(monkeypatch)


@pytest.fixture
def remarks():
    with collect_remarks() as made:
        yield made
