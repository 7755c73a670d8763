"""Real dbt through the real command line. Starting dbt takes seconds, so each test covers several things."""

import json
import os
import signal
import socket
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import duckdb
import psutil
import pytest

from dbt_builds.written import statuses

pytestmark = [
    pytest.mark.dbt,
    pytest.mark.skipif(not list(distributions(name="dbt-core")), reason="dbt is not installed"),
]

DBT = str(Path(sys.executable).with_name("dbt"))
SUSPENDED = {"code": "000608", "sqlstate": "57P03", "message": "Warehouse 'WH' is suspended."}
# DuckDB really runs the SQL, so it shows what is in the tables. A user's rule makes this error a listed one.
OUTAGE = "{{ \"error('simulated outage')\" if env_var('WARM_AND_RUN_ATTEMPT', '1') == '1' else 'true' }}"
APPEND = "{{ config(materialized='incremental') }} select 1 as id"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def project(dev, models, settings=None, **other_targets):
    profile = {"target": "dev", "outputs": {"dev": dev, **other_targets}}
    write({"dbt_project.yml": {"name": "shop", "profile": "shop", **(settings or {})}})
    write({"profiles.yml": {"shop": profile}, **{f"models/{name}.sql": sql for name, sql in models.items()}})


def launch(*arguments, options=()):
    command = [sys.executable, "-m", "warm_and_run", "--report", "report.jsonl", *options, "--", DBT]
    return subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate()
    print(out, err)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wrapped(*arguments, options=()):
    return finish(launch(*arguments, options=options))


def attempts():
    return json.loads(Path("report.jsonl").read_text().splitlines()[-1])["attempts"]


def by_name():
    return {node_id.split(".")[2]: status for node_id, status in statuses().items()}


def rows(sql):
    with duckdb.connect("shop.duckdb", read_only=True) as connection:
        return connection.execute(sql).fetchall()


def reached(gate, process):
    while not gate.reached.wait(0.05):
        assert process.poll() is None, finish(process)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("WARM_AND_RUN_RETRY__DELAYS", '["0s"]')


@pytest.fixture
def cloud(sandbox, monkeypatch):
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    return sandbox


@pytest.fixture
def local(cloud):
    """A DuckDB target, in a run with a cloud engine whose retries it can borrow."""
    connection = ", ".join(
        f"{key} = {json.dumps(value)}" for key, value in cloud.bigquery.connection().items()
    )
    settings = f"""
        warehouses.bq = {{ engine = "bigquery", connection = {{ {connection} }} }}
        rules = [{{ name = "outage", engine = "bigquery", pattern = "Input Error: simulated outage" }}]
    """
    write({"warm-and-run.toml": settings})
    return {"type": "duckdb", "path": "shop.duckdb", "threads": 2}


def test_snowflake_resumes_part_of_fifty_models(cloud, monkeypatch):
    """From cold, Snowflake is held and restored, and only the broken model and its children run again."""
    warehouse = cloud.snowflake.add("WH", auto_stop=60, auto_resume=False, comment="the owner's")
    models = {
        f"m{n:02}": "select 1" + (f" from {{{{ ref('m{n - 1:02}') }}}}" if n % 5 else "") for n in range(50)
    }
    project(cloud.snowflake.dbt_target(warehouse), models)
    cloud.snowflake.fail("query", match=r"view \S*m07\b", **SUSPENDED)
    # As in slim CI, where `dbt retry` would read production's results and find nothing to do.
    metadata = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json"}
    write({"prod/run_results.json": {"metadata": metadata, "results": [], "elapsed_time": 0, "args": {}}})
    monkeypatch.setenv("DBT_STATE", "prod")

    ran = wrapped("build")

    assert (ran.returncode, attempts()) == (0, 2)
    assert "resuming 3 of 50 nodes" in ran.stderr
    assert [cloud.snowflake.applied(rf"view \S*{name}\b") for name in models] == [1] * 50
    assert by_name() == dict.fromkeys(models, "success")
    assert [edit.value for edit in warehouse.edits] == [3601, 60]
    assert (warehouse.starts, warehouse.comment) == (1, "the owner's")
    reader = (
        "from dbt.artifacts.schemas.run import RunResultsArtifact as Artifact\n"
        "read = Artifact.read_and_check_versions('target/run_results.json')\n"
        "Artifact.validate(read.to_dict(omit_none=False))\n"
        "print(len(read.results), read.args['which'], read.args['select'])"
    )
    assert subprocess.check_output([sys.executable, "-c", reader], text=True) == "50 build []\n"


def test_databricks_resumes_an_append_that_could_not_log_in(cloud):
    """From cold, Databricks is held and restored, and a node whose session was refused runs again."""
    warehouse = cloud.databricks.add("abc", auto_stop=10)
    models = {"first": "select 1 as id", "events": APPEND + " from {{ ref('first') }}"}
    project(cloud.databricks.dbt_target(warehouse), models)
    gate = cloud.databricks.pause("execute", match=r"view \S*first")
    process = launch("run")
    reached(gate, process)
    assert (warehouse.state, warehouse.auto_stop) == ("running", 61)
    fault = cloud.databricks.fail("open_session", status=503)
    gate.release()

    assert (finish(process).returncode, attempts(), fault.hits) == (0, 2, 1)
    assert [cloud.databricks.applied(rf"create or replace \w+ \S*{name}") for name in models] == [1, 1]
    assert (warehouse.starts, warehouse.auto_stop) == (1, 10)


def test_bigquery_does_not_repeat_an_append_whose_reply_was_lost(cloud):
    """BigQuery is checked first, and an append that may have landed is red and named, not run again."""
    project(cloud.bigquery.dbt_target(), {"events": APPEND})
    gate = cloud.bigquery.pause("insert", after=True, match="events")
    process = launch("run")
    reached(gate, process)
    cloud.bigquery.fail(("job", "query"), status=504, mode="html", times=None)
    gate.release()
    ran = finish(process)

    assert (ran.returncode, attempts(), cloud.bigquery.applied("events")) == (1, 1, 1)
    assert "model events may have written" in ran.stderr
    assert "--idempotent" in ran.stderr
    assert cloud.bigquery.requests[0].op == "dry_run"


def test_old_results_after_a_failed_connection(cloud):
    """An old red file does not replay its command against prod, and an old green one does not pass a run."""
    target = cloud.snowflake.dbt_target(cloud.snowflake.add("WH"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        # Only the build has an attempt number, so only its connections are refused.
        down = "env_var('WARM_AND_RUN_ATTEMPT', '0') in var('down', [])"
        port = f"{{{{ ({deaf.getsockname()[1]} if {down} else {target['port']}) | as_number }}}}"
        project({**target, "port": port}, {"orders": "select 1"}, prod={**target, "schema": "prod"})
        cloud.snowflake.fail("query", match="orders", code="001003", sqlstate="42000", message="bad SQL")
        assert subprocess.run([DBT, "run", "--target", "prod", "--full-refresh"]).returncode == 1

        assert (wrapped("--quiet", "run", "--vars", "down: ['1']").returncode, attempts()) == (0, 2)
        assert [cloud.snowflake.applied(f"{schema}.orders") for schema in ("analytics", "prod")] == [1, 0]

        ran = wrapped("run", "--log-format", "json", "--vars", "down: ['1', '2']")
    assert (ran.returncode, attempts(), by_name()) == (2, 2, {"orders": "success"})
    assert "failed after 1 retry" in ran.stderr


def test_an_interrupted_dbt_is_red(cloud):
    """After SIGINT, dbt's results leave out the unfinished models, so they are never resumed to green."""
    models = {"a": "select 1", "b": "select 2", "c": "select * from {{ ref('b') }}"}
    project({**cloud.snowflake.dbt_target(cloud.snowflake.add("WH")), "threads": 1}, models)
    fault = cloud.snowflake.fail("query", match=r"view \S*\.a\b", **SUSPENDED)
    gate = cloud.snowflake.pause("query", match=r"view \S*\.b\b")
    process = launch("run")
    reached(gate, process)
    [dbt] = [
        each for each in psutil.Process(process.pid).children(recursive=True) if DBT in each.cmdline()[:2]
    ]
    dbt.send_signal(signal.SIGINT)

    assert (finish(process).returncode, attempts(), fault.hits) == (2, 1, 1)
    assert by_name() == {"a": "error"}


def test_sigterm_during_a_resume(cloud):
    """SIGTERM makes dbt cancel its query, restores the timeout, and leaves the whole run's results."""
    warehouse = cloud.snowflake.add("WH", auto_stop=60)
    models = {"a": "select 1", "b": "select * from {{ ref('a') }}", "c": "select 3"}
    project(cloud.snowflake.dbt_target(warehouse), models)
    cloud.snowflake.fail("query", match=r"view \S*\.a\b", **SUSPENDED)
    gate = cloud.snowflake.pause("query", match=r"view \S*\.b\b")
    process = launch("run")
    reached(gate, process)
    [query] = warehouse.active()
    process.terminate()

    assert finish(process).returncode == -signal.SIGTERM
    assert (query.outcome, warehouse.auto_stop) == ("cancelled", 60)
    assert by_name() == {"a": "success", "b": "skipped", "c": "success"}


def test_a_sql_error_beside_a_503(cloud):
    """A real error beside a listed one is red at once."""
    project(cloud.bigquery.dbt_target(), {"busy": "select 1", "typo": "select 2"})
    cloud.bigquery.fail("insert", match="busy", reason="backendError", message="503 Service Unavailable")
    cloud.bigquery.fail("insert", match="typo", reason="invalidQuery")
    ran = wrapped("run")
    assert (ran.returncode, attempts()) == (1, 1)
    assert "model typo failed too" in ran.stderr


def test_a_failed_test_beside_a_listed_error(local):
    """A failed test is red at once."""
    project(local, {"a": f"{{{{ config(materialized='table') }}}} select {OUTAGE} as ok"})
    write({"tests/nothing_bad.sql": "select 1 as bad"})
    ran = wrapped("build")
    assert (ran.returncode, attempts()) == (1, 1)
    assert "test nothing_bad failed too" in ran.stderr


def test_a_failed_end_hook(local):
    """When only an on-run-end hook failed, even with a listed error and --idempotent, the run is red."""
    project(local, {"a": "select 1 as id"}, {"on-run-end": ["select error('simulated outage')"]})
    assert (wrapped("run", options=["--idempotent"]).returncode, attempts()) == (1, 1)
    assert by_name() == {"a": "success", "shop-on-run-end-0": "error"}


def test_an_append_that_failed_after_its_commit(local):
    """An append whose post-hook failed keeps its one row."""
    hook = {"sql": "select error('simulated outage')", "transaction": False}
    project(local, {"events": APPEND}, {"models": {"+post-hook": hook}})
    ran = wrapped("run")
    assert (ran.returncode, attempts(), rows("from events")) == (1, 1, [(1,)])
    assert "it has hooks" in ran.stderr


def test_the_resume_keeps_vars_and_warn_error(local):
    """A resume sees secret and date vars as given, and --warn-error still fails a test that only warns."""
    values = "'{{ var(\"DBT_ENV_SECRET_KEY\") }}' as key, '{{ var(\"day\") }}' as day"
    project(local, {"a": f"{{{{ config(materialized='table') }}}} select {values} where {OUTAGE}"})
    write({"tests/warns.sql": "{{ config(severity='warn') }} select * from {{ ref('a') }}"})
    ran = wrapped("--warn-error", "build", "--vars", "{DBT_ENV_SECRET_KEY: hunter2, day: 2024-01-02}")
    assert (ran.returncode, attempts(), by_name()) == (1, 2, {"a": "success", "warns": "fail"})
    assert rows("from a") == [("hunter2", "2024-01-02")]
    assert "hunter2" not in ran.stderr + Path("report.jsonl").read_text()


def test_the_resume_keeps_deferring(local):
    """In slim CI a resume reads production for what was not selected, and this run for what it built."""
    own = "select '{{ target.name }}' as {{ this.name }}"
    project(local, {"same": own, "changed": own}, prod={**local, "schema": "prod"})
    subprocess.run([DBT, "run", "--target", "prod", "--target-path", "prod"], check=True)
    joined = "{{ config(materialized='table') }} from {{ ref('same') }}, {{ ref('changed') }} where " + OUTAGE
    write({"models/changed.sql": f"{own} limit 1", "models/joined.sql": joined})
    ran = wrapped("run", "--defer", "--state", "prod", "--select", "state:modified")
    assert (ran.returncode, attempts(), rows("from joined")) == (0, 2, [("prod", "dev")])
    assert by_name() == {"changed": "success", "joined": "success"}


def test_fail_fast_with_every_kind_of_node(local):
    """Under --fail-fast, a resume reaches the snapshots, tests and unit tests behind the failure."""
    models = {
        "a": f"{{{{ config(materialized='table') }}}} select * from {{{{ ref('raw') }}}} where {OUTAGE}",
        "inlined": "{{ config(materialized='ephemeral') }} select * from {{ ref('a') }}",
        "events": APPEND + " from {{ ref('inlined') }}",
        "b": "select id from {{ ref('a') }}",
    }
    project(local, models, {"on-run-start": ["create schema if not exists {{ target.schema }}"]})
    same = {"rows": [{"id": 1}]}
    unit = {"name": "copies", "model": "b", "given": [{"input": "ref('a')", **same}], "expect": same}
    history = {"strategy": "check", "check_cols": "all", "unique_key": "id", "target_schema": "main"}
    properties = {
        "models": [{"name": "b", "columns": [{"name": "id", "data_tests": ["unique"]}]}],
        "unit_tests": [unit],
        "exposures": [
            {"name": "board", "type": "dashboard", "owner": {"name": "x"}, "depends_on": ["ref('b')"]}
        ],
    }
    snapshot = (
        f"{{% snapshot history %}}{{{{ config({history}) }}}} from {{{{ ref('b') }}}}{{% endsnapshot %}}"
    )
    write({"seeds/raw.csv": "id\n1\n", "models/shop.yml": properties, "snapshots/history.sql": snapshot})

    assert (wrapped("build", "--fail-fast", "--log-format", "json").returncode, attempts()) == (0, 2)
    assert statuses()["unit_test.shop.b.copies"] == by_name()["unique_b_id"] == "pass"
    assert rows("select id from events union all select id from history") == [(1,), (1,)]


def test_microbatch_reruns_only_its_failed_batch(local):
    """The batch that failed is filled in, and the others do not run again."""
    config = (
        "materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day'"
    )
    failing = f"{{% if model.batch and model.batch.id == '20240102' %}} where {OUTAGE} {{% endif %}}"
    models = {
        "days": "{{ config(event_time='day') }} select date '2024-01-01' + range::int as day from range(3)",
        "batched": f"{{{{ config({config}, begin='2024-01-01') }}}}"
        "select day, {{ env_var('WARM_AND_RUN_ATTEMPT') }} as attempt from {{ ref('days') }}" + failing,
    }
    project({**local, "settings": {"TimeZone": "UTC"}}, models)
    ran = wrapped("run", "--event-time-start", "2024-01-01", "--event-time-end", "2024-01-04")
    assert (ran.returncode, by_name()) == (0, {"days": "success", "batched": "success"})
    assert rows("select attempt from batched order by day") == [(1,), (2,), (1,)]


def test_duckdb_and_its_lock():
    """A DuckDB project builds with no settings, and a locked file fails before dbt, naming the holder."""
    project({"type": "duckdb", "path": "shop.duckdb"}, {"a": "select 42 as answer"})
    assert (wrapped("build").returncode, rows("from a")) == (0, [(42,)])
    with duckdb.connect("shop.duckdb"):
        ran = wrapped("build")
    assert (ran.returncode, ran.stdout) == (125, "")
    assert str(os.getpid()) in ran.stderr


def test_verbs_that_wake_nothing(cloud):
    """parse, deps and --help send the warehouse nothing at all."""
    project(cloud.snowflake.dbt_target(cloud.snowflake.add("WH")), {"a": "select 1"})
    assert [wrapped(verb).returncode for verb in ("parse", "deps", "--help")] == [0, 0, 0]
    assert cloud.snowflake.requests == []
