import os

import pytest
from lab import Lab


@pytest.fixture
def make_lab():
    if os.geteuid() != 0:
        pytest.fail("these tests make network namespaces, so they need root")
    labs = []

    def make(hosts, mbit=None):
        labs.append(Lab(hosts, mbit))
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()
