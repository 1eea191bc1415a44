"""One Triton process for all the calibration tests, and the forms that each is credited with."""

import re

import pytest
from support import ROOT, peer

from calibration.peers import Triton


@pytest.fixture(scope="session")
def triton():
    peer("triton")
    with Triton() as worker:
        yield worker


@pytest.fixture(scope="session")
def credits():
    """ptxsim's calibrated forms, by the test in which another compiler uses them."""
    table = (ROOT / "tests/tools/ptxsim/machine/calibrated_forms.c").read_text().partition("{")[2]
    groups = re.findall(r'/\* (.*) \*/((?:\s+".*",)+)', table)
    found = {test: set(re.findall(r'"(.*)"', forms)) for test, forms in groups}
    assert sum(map(len, found.values())) == table.count('",')
    return found


@pytest.fixture
def forms(request, credits):
    """Gathers the forms that a test runs, which must include those that it is credited with."""
    seen = set()
    yield seen
    if seen:
        assert credits.get(request.node.name, set()) <= seen
