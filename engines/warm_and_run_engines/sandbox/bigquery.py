"""BigQuery's REST API: tokens, dry runs and query jobs."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from warm_and_run_engines.sandbox.catalog import bad_verb, bare
from warm_and_run_engines.sandbox.compute import Compute, Query
from warm_and_run_engines.sandbox.faults import Refusal
from warm_and_run_engines.sandbox.server import Action, Server, phrase
from warm_and_run_engines.sandbox.wire import Call, Reply

LONG_POLL = 10  # seconds for which a request for results waits

# Each reason's status when a request fails for it, and its usual words.
_REASONS = {
    "backendError": (503, "Error encountered during execution. Retrying may solve the problem."),
    "internalError": (500, "An internal error occurred and the request could not be completed."),
    "jobBackendError": (
        400,
        "The job encountered an error during execution. Retrying the job may solve the problem.",
    ),
    "jobInternalError": (400, "The job encountered an internal error during execution."),
    "rateLimitExceeded": (403, "Exceeded rate limits: too many table update operations for this table."),
    "jobRateLimitExceeded": (
        400,
        "Job exceeded rate limits: Your table exceeded quota for table update operations.",
    ),
    "quotaExceeded": (403, "Quota exceeded: Your project exceeded quota for free query bytes scanned."),
    "accessDenied": (
        403,
        "Access Denied: User does not have bigquery.jobs.create permission in the project.",
    ),
    "invalidQuery": (400, "Syntax error: Unexpected end of script"),
    "resourcesExceeded": (400, "Resources exceeded during query execution: The query could not be executed."),
    "notFound": (404, "Not found"),
    "duplicate": (409, "Already Exists"),
    "authError": (401, "Request had invalid authentication credentials."),
}
_BY_STATUS = {
    400: "invalidQuery",
    401: "authError",
    403: "accessDenied",
    404: "notFound",
    409: "duplicate",
    429: "rateLimitExceeded",
    500: "internalError",
}


@dataclass
class _Job:
    reference: dict[str, Any]
    configuration: dict[str, Any]
    query: Query | None = None
    error: Refusal | None = None

    @property
    def sql(self) -> str:
        return str(self.configuration.get("query", {}).get("query", ""))


class BigQuery(Server):
    """One project, which never sleeps. A fault on "insert" with a `reason` and no status fails the job."""

    ops = frozenset(
        ("token", "dry_run", "insert", "job", "query", "cancel", "datasets", "tables", "routines")
    )
    cancelled = Refusal(200, "stopped", "Job execution was cancelled: User requested cancellation")

    def __init__(self, clock: Callable[[], float], port: int = 0) -> None:
        super().__init__(clock, port)
        self.project = "sandbox-project"
        self.token = "sandbox-bigquery-token"
        self._slots = Compute(clock, wake=0, auto_stop=None, running=True)
        self._issued: dict[str, None] = {}
        self._jobs: dict[str, _Job] = {}

    def connection(self) -> dict[str, Any]:
        """A warehouse's `connection` setting. Key files and refresh tokens work with `url + "/token"`."""
        return {"project": self.project, "location": "US", "token": self.token, "api_endpoint": self.url}

    def expire_logins(self) -> None:
        self._issued.clear()

    def _usual_status(self, ops: tuple[str, ...], refusal: Refusal) -> int:
        return 200 if refusal.code and ops == ("insert",) else _REASONS.get(refusal.code, (503,))[0]

    def _refuse(self, refusal: Refusal) -> Reply:
        error = _error(refusal)
        status = _REASONS.get(error["reason"], (400,))[0] if refusal.status == 200 else refusal.status
        return Reply({"error": {"code": status, "message": error["message"], "errors": [error]}}, status)

    def _route(self, call: Call) -> Action | Reply:
        if call.path == "/token":
            return Action("token", self._token, refuse=_refuse_token)
        if not (match := re.fullmatch(r"(?:/upload)?/bigquery/v2/projects/([^/]+)/(.+)", call.path)):
            return self._refuse(Refusal(404))
        project, path = match[1], match[2].split("/")
        who = "sandbox" if call.bearer == self.token or call.bearer in self._issued else ""

        def action(op: str, apply: Callable[[], Reply], **details: Any) -> Action:
            def authorised() -> Reply:
                if not who:
                    raise Refusal(401)
                return apply()

            return Action(op, authorised, who, **details)

        if call.method == "POST" and path in (["jobs"], ["queries"]):
            job = _read_job(project, call.json(), short=path == ["queries"])
            if job.configuration.get("dryRun"):
                return action("dry_run", partial(self._dry_run, job), text=job.sql)
            details = {
                "text": job.sql,
                "writes": True,
                "compute": self._slots,
                "session": job.reference["jobId"],
            }
            if path == ["queries"]:
                return action("query", lambda: self._results(self._start(job)), **details)
            refuse = partial(self._refuse_insert, job)
            return action("insert", lambda: self._describe(self._start(job)), refuse=refuse, **details)
        if path[0] in ("jobs", "queries") and len(path) > 1:
            id = path[1]
            text = self._jobs[id].sql if id in self._jobs else ""
            if path[2:] == ["cancel"]:
                return action("cancel", partial(self._cancel, id), text=text, writes=True)
            if path[0] == "jobs":
                return action("job", lambda: self._describe(self._job(id)), text=text)
            return action("query", lambda: self._results(self._job(id)), text=text)
        if path == ["datasets"]:
            return action("datasets", lambda: Reply({"datasets": []}))
        return self._refuse(Refusal(404))

    def _token(self) -> Reply:
        token = uuid.uuid4().hex
        self._remember(self._issued, token, None)
        return Reply({"access_token": token, "token_type": "Bearer", "expires_in": 3600})

    def _job(self, id: str) -> _Job:
        if id not in self._jobs:
            raise Refusal(404, message=f"Not found: Job {self.project}:US.{id}")
        return self._jobs[id]

    def _dry_run(self, job: _Job) -> Reply:
        if error := _syntax_error(job.sql):
            raise error
        described = {"jobReference": job.reference, "configuration": job.configuration}
        return Reply({**described, "status": {"state": "DONE"}, "jobComplete": True})

    def _start(self, job: _Job, error: Refusal | None = None) -> _Job:
        id = job.reference["jobId"]
        with self._lock:
            if id in self._jobs:
                raise Refusal(409, message=f"Already Exists: Job {self.project}:US.{id}")
            job.error = error or _syntax_error(job.sql)
            if job.error is None:
                job.query = self._slots.submit(self._duration(job.sql), "sandbox", id)
            return self._remember(self._jobs, id, job)

    def _refuse_insert(self, job: _Job, refusal: Refusal) -> Reply:
        if refusal.status != 200:
            return self._refuse(refusal)
        try:
            return self._describe(self._start(job, refusal))
        except Refusal as duplicate:
            return self._refuse(duplicate)

    def _cancel(self, id: str) -> Reply:
        self._slots.cancel(id)
        return Reply({"job": self._describe(self._job(id)).body})

    def _failure(self, job: _Job) -> Refusal | None:
        return self.cancelled if job.query and job.query.outcome == "cancelled" else job.error

    def _describe(self, job: _Job) -> Reply:
        status: dict[str, Any] = {"state": "RUNNING" if job.query in self._slots.active() else "DONE"}
        if failure := self._failure(job):
            status |= {"errorResult": _error(failure), "errors": [_error(failure)]}
        statistics = {"statementType": bare(job.sql).partition(" ")[0].upper(), "totalBytesProcessed": "0"}
        described = {"jobReference": job.reference, "configuration": job.configuration, "status": status}
        return Reply({**described, "statistics": {"query": statistics}}, applied=failure is None)

    def _results(self, job: _Job) -> Reply:
        if not self._wait(lambda: job.query not in self._slots.active(), LONG_POLL):
            return Reply({"jobReference": job.reference, "jobComplete": False})
        if failure := self._failure(job):
            raise Refusal(failure.status, failure.code, failure.message)
        rows = {"schema": {"fields": [{"name": "f0_", "type": "INTEGER"}]}, "rows": [{"f": [{"v": "1"}]}]}
        return Reply({"jobReference": job.reference, "jobComplete": True, "totalRows": "1", **rows})


def _read_job(project: str, body: dict[str, Any], short: bool) -> _Job:
    """The job that a request asks for. `short` is jobs.query's flat form."""
    reference = {"projectId": project, "jobId": uuid.uuid4().hex, "location": "US"}
    reference |= {key: value for key, value in body.get("jobReference", {}).items() if value}
    if short:
        return _Job(reference, {"query": {"query": body.get("query", "")}, "dryRun": body.get("dryRun")})
    return _Job(reference, body.get("configuration", {}))


def _syntax_error(sql: str) -> Refusal | None:
    if (word := bad_verb(sql)) is None:
        return None
    return Refusal(400, "invalidQuery", f'Syntax error: Unexpected identifier "{word}" at [1:1]')


def _error(refusal: Refusal) -> dict[str, str]:
    reason = refusal.code or _BY_STATUS.get(refusal.status, "backendError")
    return {"reason": reason, "message": refusal.message or _REASONS.get(reason, (0, phrase(refusal)))[1]}


def _refuse_token(refusal: Refusal) -> Reply:
    code = refusal.code or ("invalid_grant" if refusal.status in (400, 401) else "temporarily_unavailable")
    return Reply({"error": code, "error_description": phrase(refusal)}, refusal.status)
