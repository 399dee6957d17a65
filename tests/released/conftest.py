import pytest

from tests.released.support import copy_release, start_engines, start_gateway


@pytest.fixture(scope="module")
def release(module_rig):
    return copy_release(module_rig.folder)


@pytest.fixture(scope="module")
def engines(module_rig):
    return start_engines(module_rig)


@pytest.fixture(scope="module")
def gateway(module_rig, engines, release):
    return start_gateway(module_rig, engines, release / "paceline.yaml")
