"""A run and a wake, as a user types them."""

import json
import sys
from pathlib import Path

import pytest

from support import (
    LAKE,
    bigquery,
    build_pid,
    cli,
    databricks,
    finish,
    snowflake,
    start,
    waiting,
    write_settings,
)


def test_help_and_version():
    """Help has examples, and fits 80 columns."""
    shown = cli("--help").stdout
    assert "warm-and-run -- dbt build" in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert cli("--version").stdout.startswith("warm-and-run 0.")


def test_shell_completion():
    """bash is offered our commands."""
    env = {"_WARM_AND_RUN_COMPLETE": "complete_bash", "COMP_WORDS": "warm-and-run re", "COMP_CWORD": "1"}
    assert cli(env=env).stdout.split() == ["restore"]


def test_the_demo():
    """It shows the timeouts before, during and after, and one retry on a clock that it says is shortened."""
    ended = cli("demo")
    shown = {line.partition(":")[0]: line.partition(":")[2] for line in ended.stdout.splitlines()}
    assert (ended.returncode, shown["after"]) == (0, shown["before"])
    assert shown["during"] == " AUTO_SUSPEND = 3601, auto_stop_mins = 61"
    assert "shortened" in ended.stdout
    assert "(databricks-503) — retry 1/2" in ended.stderr


def test_the_sandbox_prints_settings_that_work():
    """A run against them wakes and restores, and the server ends on SIGTERM."""
    with open("sandbox.toml", "w") as settings:
        server = start("sandbox", "--wake", "0s", stdout=settings)
    server.stderr.readline()
    assert "woke 2" in cli("-c", "sandbox.toml", "--", "true").stderr
    server.terminate()
    assert finish(server).returncode == 0


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        ([], 125, "no command to run"),
        (["dbt", "build"], 125, "put -- before it"),
        (["--bogus", "--", "true"], 125, "No such option"),
        (["--timeout", "soon", "--", "true"], 125, "--timeout: 'soon' is not a duration"),
        (["-c", "missing.toml", "--", "true"], 125, "missing.toml: No such file"),
        (["-w", "lak", "--", "true"], 125, "did you mean 'lake'?"),
        (["wake", "--for", "1h", "--no-wait"], 125, "cannot go with"),
        (["-c", "~nobody-at-all/x", "--", "true"], 125, "No such file"),
        (["--", "no-such-program"], 127, "command not found"),
        (["--", "./warm-and-run.toml"], 126, "chmod +x"),
        (["--", "./windows.sh"], 126, "CRLF"),
        (["--", "./orphan.sh"], 127, "its interpreter, /no/such/python"),
    ],
)
def test_bad_usage_wakes_nothing(args, code, words, sandbox):
    """One clear message and the designed exit code."""
    write_settings(warehouses={"lake": databricks(sandbox)})
    for name, text in (("windows.sh", b"#!/bin/sh\r\ntrue\r\n"), ("orphan.sh", b"#!/no/such/python\n")):
        Path(name).write_bytes(text)
        Path(name).chmod(0o755)
    ended = cli(*args)
    assert (ended.returncode, ended.stdout, list(sandbox.databricks.requests)) == (code, "", [])
    assert words in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.parametrize(
    ("engine", "change", "words"),
    [
        ("snowflake", {"password": "wrong-password"}, "Incorrect username or password"),
        ("snowflake", {"pasword": "wrong-password"}, "did you mean 'password'?"),
        ("snowflake", {"warehouse": "NOPE"}, "does not exist"),
        ("databricks", {"token": "wrong-password"}, "Invalid"),
        ("databricks", {"tokn": "wrong-password"}, "did you mean 'token'?"),
        ("databricks", {"warehouse": "nope"}, "No SQL warehouse has the id or name 'nope'"),
    ],
)
def test_a_bad_login_is_tried_once_and_leaves_nothing_raised(engine, change, words, sandbox):
    """Though three warehouses share it, and the other cloud's may have been raised by then."""
    kept = [sandbox.snowflake.add("WH", wake=600), sandbox.databricks.add(LAKE, wake=600)]
    good, bad = (databricks, snowflake) if engine == "snowflake" else (snowflake, databricks)
    table = bad(sandbox)
    (table if "warehouse" in change else table["connection"]).update(change)
    write_settings(warehouses={"good": good(sandbox), "a": table, "b": table, "c": table})
    ended = cli("-q", "--report", "runs.jsonl", "--", "touch", "ran")
    assert (ended.returncode, [each.auto_stop for each in kept], Path("ran").exists()) == (
        125,
        [60, 10],
        False,
    )
    assert words.lower() in ended.stderr.lower()
    assert ended.stderr.count("error:") - ended.stderr.count("Login error:") == 1
    assert "wrong-password" not in ended.stderr + Path("runs.jsonl").read_text()
    assert (
        sandbox.snowflake.count("login") if engine == "snowflake" else len(sandbox.databricks.requests)
    ) <= 1


def test_a_local_run_imports_no_sdk():
    """Nor rich or tenacity, which a passing build on a pipe does not need."""
    write_settings(warehouses={"dev": {"engine": "duckdb", "connection": {"path": "dev.duckdb"}}})
    ended = cli("--", "true", program=[sys.executable, "-X", "importtime", "-m", "warm_and_run"])
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {
        "snowflake",
        "databricks",
        "google",
        "duckdb",
        "requests",
        "rich",
        "tenacity",
        "yaml",
    }


def test_with_no_warehouse_it_says_so_and_runs():
    """The build's output is alone on stdout."""
    ended = cli("--", "echo", "hi")
    assert (ended.stdout, "no warehouse to manage" in ended.stderr) == ("hi\n", True)


def test_w_uses_the_vendors_own_files(sandbox, monkeypatch):
    """No settings file: connections.toml, and Databricks' variables with a pasted host."""
    warehouses = [sandbox.snowflake.add("WH"), sandbox.databricks.add(LAKE)]
    (Path.home() / ".snowflake").mkdir()
    write_settings(Path.home() / ".snowflake/connections.toml", default=sandbox.snowflake.connection()).chmod(
        0o600
    )
    login = sandbox.databricks.connection()
    env = {"DATABRICKS_HOST": login["host"] + "/", "DATABRICKS_TOKEN": login["token"]}
    ended = cli("-w", "Snowflake:wh", "-w", f"databricks:{LAKE}", "--", "true", env=env)
    assert [[edit.value for edit in each.edits] for each in warehouses] == [[3601, 60], [61, 10]], (
        ended.stderr
    )


@pytest.fixture
def cold(sandbox):
    write_settings(
        warehouses={"transform": snowflake(sandbox), "lake": databricks(sandbox), "bq": bigquery(sandbox)}
    )
    return [sandbox.snowflake.add("WH"), sandbox.databricks.add(LAKE)]


@pytest.mark.parametrize(("options", "state"), [([], "running"), (["--no-wait"], "starting")])
def test_wake_changes_no_setting(options, state, cold, sandbox):
    """With --no-wait it returns while they are still starting."""
    for each in cold:
        each.wake = 3600 if options else 0.2
    assert cli("wake", *options).returncode == 0
    assert ([(each.state, each.edits) for each in cold], sandbox.databricks.files) == ([(state, [])] * 2, {})


def test_wake_for_is_a_run(sandbox):
    """It raises, waits, restores, and with --stop-after stops what it woke."""
    warehouse = sandbox.snowflake.add("WH", auto_stop=6)
    write_settings(warehouses={"wh": snowflake(sandbox)})
    assert "stopped 1" in cli("wake", "--for", "100ms", "--stop-after").stderr
    assert (warehouse.state, [edit.value for edit in warehouse.edits]) == ("stopped", [3601, 6])


@pytest.mark.parametrize("case", ["was running", "busy", "raised higher", "stood by", "cancelled"])
def test_stop_after_leaves_it_alone(case, sandbox):
    """If it was already running, is busy or is held by another run, and after a cancel."""
    warehouse = sandbox.snowflake.add("WH", auto_stop=9, running=case == "was running")
    write_settings(warehouses={"wh": snowflake(sandbox)})
    process = start("--stop-after", "--", *waiting())
    build_pid()
    if case in ("raised higher", "stood by"):
        raise_to = "2h" if case == "raised higher" else "1h"
        start("--", *waiting("other"), env={"WARM_AND_RUN_WAREHOUSES__WH__RAISE_TO": raise_to})
        build_pid("other")
    if case == "busy":
        warehouse.submit(3600, "somebody else")
    process.terminate() if case == "cancelled" else Path("build.done").touch()
    assert "wh: not stopped" in finish(process).stderr
    assert not sandbox.snowflake.count("suspend")


def test_stop_after_needs_to_see_others_queries(sandbox):
    """With CAN_USE it does nothing."""
    lake = sandbox.databricks.add(LAKE)
    write_settings(warehouses={"lake": databricks(sandbox, grants="use")})
    assert (cli("--stop-after", "--", "true").returncode, lake.state) == (0, "running")


def test_the_timeline_and_the_step_summary(sandbox):
    """Both show each step, within 80 columns, and a name stays text in Markdown."""
    sandbox.databricks.add(LAKE)
    write_settings(warehouses={"a|<b>": databricks(sandbox)})
    ended = cli("-v", "--report", "/proc/nowhere", "--", "true", env={"GITHUB_STEP_SUMMARY": "summary.md"})
    rows = [line for line in ended.stderr.splitlines() if "█" in line]
    assert [row.split()[1] for row in rows] == ["wake", "attempt", "restore"]
    assert max(map(len, rows)) <= 80
    assert r"| wake a\|\<b\> |" in Path("summary.md").read_text()
    assert (ended.returncode, "the report was not written" in ended.stderr) == (0, True)


def test_secrets_reach_no_output(sandbox):
    """Not when the server repeats one, nor when a dbt secret is the warehouse's name."""
    sandbox.snowflake.add("HUSH_WH")
    password = sandbox.snowflake.connection()["password"]
    sandbox.snowflake.fail("resume", code="090073", message=f"HUSH_WH said {password}", times=None)
    write_settings(warehouses={"wh": snowflake(sandbox, "${DBT_ENV_SECRET_WH}")})
    env = {"DBT_ENV_SECRET_WH": "hush_wh", "GITHUB_STEP_SUMMARY": "summary.md"}
    runs = [
        cli(*args, env=env)
        for args in (["-v", "--report", "r", "--", "echo", password], ["plan", "--json"], ["status"])
    ]
    everything = (
        "".join(run.stdout + run.stderr for run in runs)
        + Path("r").read_text()
        + Path("summary.md").read_text()
    )
    assert "***** said *****" in json.loads(Path("r").read_text())["error"]
    assert password not in everything
    assert "hush_wh" not in everything.lower()


@pytest.mark.parametrize(
    "typo",
    [
        "[DEFAULT]\nhost = {host}\ntoken {token}",
        "token = {token}",
        "[DEFAULT]\nhost = {host}\ntoken = {token}\n  x = 1",
    ],
)
def test_a_mistyped_databrickscfg_keeps_its_token(typo, sandbox):
    """The parser's and the HTTP library's errors would quote it."""
    login = {**sandbox.databricks.connection(), "token": "dapi0123456789abcdef"}
    (Path.home() / ".databrickscfg").write_text(typo.format(**login))
    ended = cli("-w", f"databricks:{LAKE}", "--", "true")
    assert (ended.returncode, login["token"] in ended.stderr) == (125, False)
