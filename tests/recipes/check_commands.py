"""The command lines of the other recipes, started as their schedulers would start them, with real dbt."""

import os
import shlex
import signal

import pytest
import yaml

from recipes.analytics import RAISED, reached, recipe, release
from support import finish, start


def cron(project):
    lines = [line for line in recipe("cron/crontab", project).splitlines() if line and line[0] != "#"]
    env = dict(line.split("=", 1) for line in lines if line[0].isalpha())
    commands = [line.split(None, 5)[5] for line in lines if not line[0].isalpha()]
    assert "%" not in "".join(commands)  # cron would turn it into a newline
    return [["/bin/sh", "-c", command] for command in commands], {"env": env}


def systemd(project):
    def command(unit, instance=""):
        line = recipe(f"systemd/{unit}.service", project).partition("ExecStart=")[2].splitlines()[0]
        return shlex.split(line.replace("%i", instance))

    commands = [command("warehouse@", "wake"), command("nightly-build"), command("warehouse@", "restore")]
    return commands, {"cwd": project, "env": {"PATH": os.defpath}}


def kubernetes(project):
    jobs = yaml.safe_load_all(recipe("kubernetes/cronjobs.yaml", project))
    pods = [job["spec"]["jobTemplate"]["spec"]["template"]["spec"] for job in jobs]
    return [pod["containers"][0]["command"] for pod in pods], inside(project)


def github(project):
    nightly, periodic = steps(project, "nightly"), steps(project, "restore")
    commands = [nightly["Pre-warm"], nightly["Build"], periodic["Restore"]]
    return commands, inside(project)


def steps(project, workflow):
    (job,) = yaml.safe_load(recipe(f"github-actions/{workflow}.yml", project))["jobs"].values()
    found = {}
    for step in job["steps"]:
        if "name" in step:
            script = project / f"{workflow}-{step['name']}.sh"
            script.write_text(step["run"])
            variables = [f"{name}={value}" for name, value in step.get("env", {}).items()]
            found[step["name"]] = ["env", *variables, "bash", "-e", script]
    return found


def inside(project):
    return {"cwd": project, "env": {"PATH": f"{project}/.venv/bin:{os.defpath}"}}


def begin(command, options):
    return start(*command, program=[], **options)


@pytest.mark.parametrize("scheduler", [cron, systemd, kubernetes, github])
def test_a_night(scheduler, analytics):
    """The pre-warm only wakes, the build raises and restores, and the restore mends only a lost run."""
    (wake, build, restore), options = scheduler(analytics.folder)
    runs = [finish(begin(wake, options))]
    assert analytics.is_only_woken()

    runs.append(finish(begin(build, options)))
    assert analytics.builds() == [1, 1]
    assert RAISED in [edit.value for edit in analytics.warehouse.edits]
    assert analytics.is_restored()

    analytics.lose_a_run(expired=False)
    runs.append(finish(begin(restore, options)))
    assert analytics.warehouse.auto_stop == RAISED

    analytics.lose_a_run()
    runs.append(finish(begin(restore, options)))
    assert analytics.is_restored()

    assert [run.returncode for run in runs] == [0] * 4
    if scheduler is cron:
        assert [run.stdout + run.stderr for run in runs] == [""] * 4  # so no mail
        assert "Completed successfully" in (analytics.folder / "nightly.log").read_text()


def test_cron_mails_exit_123(analytics):
    """A restore that is owed is mailed, with the command that mends it."""
    (_, build, _), options = cron(analytics.folder)
    gates = analytics.hold("finance")
    process = begin(build, options)
    reached(gates)
    analytics.refuse_restores()
    release(gates)

    mail = finish(process).stdout
    assert mail.startswith("exit 123 ")
    assert "warm-and-run restore --force" in mail
    assert analytics.builds() == [1, 1]


@pytest.mark.parametrize(
    ("scheduler", "number"),
    [(systemd, signal.SIGTERM), (kubernetes, signal.SIGTERM), (github, signal.SIGINT)],
)
def test_cancel(scheduler, number, analytics):
    """A signal to the first process alone cancels dbt's query and restores."""
    (_, build, _), options = scheduler(analytics.folder)
    gates = analytics.hold("finance", "marketing")
    process = begin(build, options)
    reached(gates)
    queries = analytics.warehouse.active()

    process.send_signal(number)

    assert finish(process).returncode != 0
    assert [query.outcome for query in queries] == ["cancelled", "cancelled"]
    assert analytics.is_restored()


def test_github_restore_step(analytics):
    """The workflow's last step restores at once, though the killed build's note has not expired."""
    analytics.lose_a_run(expired=False)
    step = steps(analytics.folder, "nightly")["Restore"]
    assert finish(begin(step, inside(analytics.folder))).returncode == 0
    assert analytics.is_restored()
