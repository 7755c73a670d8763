import pytest

from recipes.analytics import Analytics, create


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return create(tmp_path_factory.mktemp("analytics"))


@pytest.fixture
def analytics(project, sandbox):
    return Analytics(project, sandbox.snowflake)
