import os

import pytest

from tests.containers.project import Project


@pytest.fixture(scope="session")
def project():
    project = Project()
    try:
        project.compose("build")
        yield project
    finally:
        project.remove()


@pytest.fixture(autouse=True)
def _logs_beside_a_failure(project):
    yield
    print(project.compose("logs", "--tail=40"))


@pytest.fixture
def gateway(project):
    """Each test starts the services that it needs, since an earlier one may have stopped them."""
    project.up("gateway")
    return project.url("gateway")


@pytest.fixture
def prometheus(project, gateway):
    project.up("prometheus")
    return project.url("prometheus")


@pytest.fixture
def grafana(request, project):
    if os.environ.get("GRAFANA") == "off":
        pytest.skip("Grafana was left out by GRAFANA=off")
    request.getfixturevalue("prometheus")
    project.up("grafana")
    return project.url("grafana")
