import pytest

from tests.evaluation.spy import Spy


@pytest.fixture
def fits():
    """The rows, labels and weights that each copy of a Spy is fitted on."""
    Spy.fits = []
    return Spy.fits
