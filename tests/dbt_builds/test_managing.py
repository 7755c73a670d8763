"""What the command line makes of a dbt project. A script stands in for dbt, which plays no part here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from dbt_builds.written import node, write_manifest


@pytest.fixture
def run(sandbox, monkeypatch):
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    Path("dbt").write_text("#!/bin/sh\necho built\n")
    Path("dbt").chmod(0o755)
    Path("dbt_project.yml").write_text("profile: shop\n")

    def with_target(target, *words):
        Path("profiles.yml").write_text(json.dumps({"shop": {"outputs": {"default": target}}}))
        command = [sys.executable, "-m", "warm_and_run", *words, "--", "./dbt", "build"]
        return subprocess.run(command, capture_output=True, text=True)

    return with_target


@pytest.mark.parametrize("engine", ["snowflake", "databricks"])
def test_another_warehouse_with_the_targets_login(run, sandbox, engine):
    """-w manages the named warehouse in place of the target's, logging in as the target does."""
    cloud = getattr(sandbox, engine)
    own, other = cloud.add("AAAA000000000000"), cloud.add("1111222233334444")
    name = '"1111222233334444"' if engine == "snowflake" else "1111222233334444"
    ran = run(cloud.dbt_target(own), "-w", f"{engine}:{name}")
    assert (ran.returncode, own.starts, other.starts) == (0, 0, 1), ran.stderr


def test_plan_points_out_model_warehouses(run, sandbox, monkeypatch):
    """plan names a warehouse that only models use, shows no secret, and changes nothing."""
    monkeypatch.setenv("DBT_ENV_SECRET_WH", "HIDDEN_WH")
    target = sandbox.snowflake.dbt_target(sandbox.snowflake.add("HIDDEN_WH"))
    write_manifest({"model.shop.a": node(snowflake_warehouse="BACKFILL_WH")}, "any")
    ran = run({**target, "warehouse": "{{ env_var('DBT_ENV_SECRET_WH') }}"}, "plan")
    assert "BACKFILL_WH" in ran.stdout
    assert not any(secret in ran.stdout + ran.stderr for secret in ("HIDDEN_WH", target["password"]))
    assert not any(request.writes for request in sandbox.snowflake.requests)


@pytest.mark.parametrize(
    ("target", "why"),
    [
        ({"type": "trino"}, "trino"),
        ({"type": "snowflake", "account": "a", "authenticator": "externalbrowser"}, "needs a person"),
        ({"type": "snowflake", "account": "{{ env_var('UNSET') }}"}, "UNSET is not set"),
    ],
)
def test_an_unmanaged_build_still_runs(run, target, why):
    """A target that we cannot manage costs one line of explanation, and not the build."""
    ran = run(target)
    assert (ran.returncode, ran.stdout) == (0, "built\n")
    assert why in ran.stderr
