import pytest
from google.api_core.exceptions import BadRequest, Forbidden, InternalServerError
from google.cloud import bigquery
from google.oauth2.credentials import Credentials

ONCE = {"retry": None, "job_retry": None}


@pytest.fixture
def client(sandbox):
    url = sandbox.bigquery.url
    login = Credentials(None, refresh_token="r", client_id="c", client_secret="s", token_uri=f"{url}/token")
    return bigquery.Client("project", login, client_options={"api_endpoint": url})


def test_queries(sandbox, client):
    """A dry run writes nothing, both kinds of query give a row, and a bad verb is a syntax error."""
    assert client.query("SELECT 1", bigquery.QueryJobConfig(dry_run=True), **ONCE).state == "DONE"
    assert [(r.op, r.writes) for r in sandbox.bigquery.requests] == [("token", False), ("dry_run", False)]
    assert [row[0] for row in client.query("SELECT 1").result()] == [1]
    assert [row[0] for row in client.query_and_wait("SELECT 1")] == [1]
    with pytest.raises(BadRequest, match="Syntax error"):
        client.query("SELEC 1").result()


def test_reasons(sandbox, client):
    """A reason fails the job on an insert, and elsewhere the request with that reason's status."""
    sandbox.bigquery.fail("insert", reason="backendError")
    job = client.query("SELECT 1", **ONCE)
    with pytest.raises(InternalServerError, match="backendError"):
        job.result(**ONCE)
    sandbox.bigquery.fail("dry_run", reason="rateLimitExceeded")
    with pytest.raises(Forbidden, match="Exceeded rate limits"):
        client.query("SELECT 1", bigquery.QueryJobConfig(dry_run=True), **ONCE)
