from concurrent.futures import ThreadPoolExecutor

import pytest
import snowflake.connector
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from snowflake.connector import DictCursor, Error

COMPUTE = "SELECT MAX(RANDOM()) FROM TABLE(GENERATOR(ROWCOUNT => 1000))"

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def login(sandbox):
    connections = []

    def login(grants="modify", **extra):
        connection = snowflake.connector.connect(**sandbox.snowflake.connection(grants) | extra)
        connections.append(connection)
        return lambda sql, *values: connection.cursor(DictCursor).execute(sql, values or None).fetchall()

    yield login
    for connection in connections:
        connection.close()


def test_awkward_text_round_trips(sandbox, login):
    """A name and a comment full of quotes, backslashes and newlines come back exactly."""
    warehouse = sandbox.snowflake.add('a"b\n倉庫')
    comment = 'it\'s \\n not\na 100% "_" -- /* $$ \\'
    run = login()
    run('ALTER WAREHOUSE "a""b\n倉庫" SET AUTO_SUSPEND = 3601 COMMENT = %s', comment)
    (row,) = run("SHOW WAREHOUSES")
    assert (row["name"], row["auto_suspend"], row["comment"]) == (warehouse.name, 3601, comment)
    assert [edit.value for edit in warehouse.edits] == [3601]


@pytest.mark.parametrize(
    ("grants", "sql", "code"),
    [
        ("modify", "ALTER WAREHOUSE wh SET COMMENT = 'ends in \\'", "001003"),
        ("modify", "ALTER WAREHOUSE wh SET COMMENT = 'it's'", "001003"),
        ("modify", "SELEC 1", "001003"),
        ("modify", 'ALTER WAREHOUSE "wh" RESUME', "002003"),
        ("modify", "ALTER WAREHOUSE wh SUSPEND", "090064"),
        ("modify", COMPUTE, "000608"),
        ("operate", "ALTER WAREHOUSE wh SET AUTO_SUSPEND = NULL", "003001"),
        ("usage", "ALTER WAREHOUSE wh RESUME IF SUSPENDED", "003001"),
    ],
)
def test_refusals(sandbox, login, grants, sql, code):
    """Bad quoting, missing grants and wrong states give Snowflake's codes and change nothing."""
    warehouse = sandbox.snowflake.add("WH", auto_resume=False)
    with pytest.raises(Error, match=code):
        login(grants, warehouse="wh")(sql)
    assert (warehouse.state, warehouse.comment, warehouse.auto_stop) == ("stopped", "", 60)


def test_show_filters(sandbox, login):
    """LIKE ignores case and has wildcards, and WITH PRIVILEGES hides what the role lacks."""
    for name in ("DBT_WH", "dbt1wh", "OTHER"):
        sandbox.snowflake.add(name)
    run = login("operate")
    assert [row["name"] for row in run("SHOW WAREHOUSES LIKE 'DBT_WH'")] == ["DBT_WH", "dbt1wh"]
    assert run("SHOW WAREHOUSES WITH PRIVILEGES MODIFY") == []


def test_only_compute_wakes(sandbox, login):
    """SELECT 1 leaves a warehouse asleep, and a query that needs compute resumes it."""
    warehouse = sandbox.snowflake.add("WH")
    run = login("usage")
    run("USE WAREHOUSE wh")
    run("SELECT 1")
    assert warehouse.state == "stopped"
    run(COMPUTE)
    assert (warehouse.state, warehouse.queries) == ("running", 1)


def test_logins(sandbox, login):
    """A wrong password is refused, and an expired session must log in again."""
    with pytest.raises(Error, match="390100"):
        login(password="wrong")
    run = login()
    sandbox.snowflake.expire_logins()
    with pytest.raises(Error, match="390114"):
        run("SELECT 1")


def test_held_statement_runs_until_cancelled(sandbox, login):
    """A statement at a gate shows as running, and cancelling its session ends it."""
    sandbox.snowflake.add("WH", running=True)
    gate = sandbox.snowflake.pause("query", match="orders")
    with snowflake.connector.connect(**sandbox.snowflake.connection(), warehouse="WH") as victim:
        with ThreadPoolExecutor() as pool:
            held = pool.submit(victim.cursor().execute, "insert into orders select 1")
            assert gate.reached.wait(10)
            run = login()
            assert run("SHOW WAREHOUSES")[0]["running"] == 1
            run(f"select system$cancel_all_queries({victim.session_id})")
        assert "000604" in str(held.exception())
    assert sandbox.snowflake.applied("orders") == 0


def test_logins_without_a_password(login):
    """Key pairs, OAuth and access tokens are all let in."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    tokens = [{"authenticator": kind, "token": "t"} for kind in ("oauth", "programmatic_access_token")]
    for way in ({"private_key": key}, *tokens):
        assert len(login(password=None, **way)("SELECT 1")) == 1


def test_query_queues_behind_a_long_wake(sandbox, clock, login, monkeypatch):
    """A query that outlasts its request is collected later, once the warehouse is up."""
    monkeypatch.setattr("warm_and_run_engines.sandbox.snowflake.LONG_POLL", 0)
    sandbox.snowflake.add("WH", wake=100)
    gate = sandbox.snowflake.pause("result")
    run = login(warehouse="WH")
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(run, COMPUTE)
        assert gate.reached.wait(10)
        (row,) = login()("SHOW WAREHOUSES")
        clock.time = 100
        gate.release()
    assert (row["state"], row["queued"], len(queued.result())) == ("RESUMING", 1, 1)
