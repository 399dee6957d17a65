import pytest

from testbed.servers import config_for
from tests.api.scripted import ScriptedEngine


@pytest.fixture(scope="module")
def module_script():
    with ScriptedEngine() as engine:
        yield engine


@pytest.fixture
def script(module_script):
    module_script.say({"content": "Hi"})
    return module_script


@pytest.fixture(scope="module")
def scripted_gateway(module_rig, module_script):
    return module_rig.gateway(config_for(module_script, kind="openai"))
