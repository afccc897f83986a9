"""A stand-in for Microsoft Fabric's workspaces, items and job scheduler."""

from urllib.parse import quote

from tests.remote.factory import activities_of
from tests.remote.standin import Refused, StandIn, seven_decimals
from tests.rest.server import Reply

WORKSPACE = "44444444-aaaa-4bbb-8ccc-000000000004"
_ITEM = f"/v1/workspaces/{WORKSPACE}/items/([^/]+)/jobs"
_PIPELINE_RUNS = f"/v1/workspaces/{WORKSPACE}/datapipelines/pipelineruns"
_TYPES = {"pipeline": ("DataPipeline", "Pipeline"), "notebook": ("Notebook", "RunNotebook")}
_VALUE_TYPES = {"string": str, "int": int, "float": float, "bool": bool}
_STATUSES = {
    "live": "InProgress",
    "succeed": "Completed",
    "fail": "Failed",
    "cancel": "Cancelled",
    "dedupe": "Deduped",
    "odd": "Hibernated",
    "limbo": "Hibernated",
}


class Fabric(StandIn):
    scope = "https://api.fabric.microsoft.com/.default"
    routes = (
        ("workspaces", "GET", "/v1/workspaces"),
        ("exists", "GET", "/v1/workspaces/([^/]+)/items"),
        ("start", "POST", f"{_ITEM}/([^/]+)/instances"),
        ("look", "GET", f"{_ITEM}/instances/([^/]+)"),
        ("cancel", "POST", f"{_ITEM}/instances/([^/]+)/cancel"),
        ("list", "GET", f"{_ITEM}/instances"),
        ("errors", "POST", f"{_PIPELINE_RUNS}/([^/]+)/queryactivityruns"),
    )
    links_to = None  # the host that its Location headers and continuation links name
    retry_after = 0

    def fields(self):
        return {
            "type": "fabric",
            "workspace": "Sales lake",
            "endpoint": self.url,
            "auth": self.entra.auth(),
        }

    def error(self, code, message):
        return {"errorCode": code, "message": message, "requestId": WORKSPACE}

    def on_workspaces(self, request):
        return {"value": [{"id": WORKSPACE, "displayName": "Sales lake", "type": "Workspace"}]}

    def on_exists(self, request, workspace):
        if workspace != WORKSPACE:
            raise Refused(404, "WorkspaceNotFound", "The workspace was not found.")
        items = [
            {"id": item.id, "displayName": item.name, "type": _TYPES[item.kind][0]}
            for item in self.items.values()
        ]
        wanted = request.query.get("type")
        return self._paged(request, [item for item in items if wanted in (None, item["type"])])

    def on_start(self, request, item_id, job_type):
        item = self._item(item_id)
        if job_type != _TYPES[item.kind][1]:
            raise Refused(400, "InvalidJobType", "The job type is not valid for this item.")
        parameters = self.body(request).get("executionData", {}).get("parameters", {})
        if item.kind == "notebook":
            if any(type(p["value"]) is not _VALUE_TYPES[p["type"]] for p in parameters.values()):
                raise Refused(400, "InvalidParameter", "A value is not of its type.")
            parameters = {name: given["value"] for name, given in parameters.items()}
        run = self.begin(item, parameters, client=self.signed_in(request))
        path = f"/v1/workspaces/{WORKSPACE}/items/{item.id}/jobs/instances/{run.id}"
        headers = {"Location": (self.links_to or self.url) + path, "Retry-After": self.retry_after}
        return Reply(status=202, headers=headers)

    def on_look(self, request, item_id, run_id):
        return self._shown(self.run_with(run_id, self._item(item_id)))

    def on_cancel(self, request, item_id, run_id):
        run = self.run_with(run_id, self._item(item_id))
        if run.phase != "live":
            raise Refused(400, "JobAlreadyCompleted", "The job has ended.")
        self.stop(run)
        where = self.url + request.path.removesuffix("/cancel")
        return Reply(status=202, headers={"Location": where, "Retry-After": self.retry_after})

    def on_list(self, request, item_id):
        runs = [run for run in self.listed() if run.item is self._item(item_id)]
        live = [run for run in runs if run.phase == "live"]
        kept = [run for run in runs if run.phase != "live"][-100:]
        return self._paged(request, [self._shown(run) for run in live + kept[::-1]])

    def on_errors(self, request, run_id):
        token = self.body(request).get("continuationToken")
        rows, token = self.page(activities_of(self.run_with(run_id)), token)
        return {"value": rows, "continuationToken": token}

    def _paged(self, request, rows):
        rows, token = self.page(rows, request.query.get("continuationToken"))
        token = token and quote(token, safe="")  # in the field too, not only in the link
        link = token and f"{self.links_to or self.url}{request.path}?continuationToken={token}"
        return {"value": rows, "continuationToken": token, "continuationUri": link}

    def _item(self, item_id):
        for item in self.items.values():
            if item.id == item_id:
                return item
        raise Refused(404, "ItemNotFound", "The item was not found.")

    def _shown(self, run):
        phase = run.phase
        return {
            "id": run.id,
            "itemId": run.item.id,
            "jobType": _TYPES[run.item.kind][1],
            "invokeType": "Scheduled" if run.scheduled else "Manual",
            "status": _STATUSES[phase],
            "rootActivityId": run.id,
            "startTimeUtc": seven_decimals(run.started),
            "endTimeUtc": None if phase in ("live", "limbo") else seven_decimals(self.now()),
            "failureReason": self.error("Failed", "Cell 3 went wrong.")
            if phase == "fail"
            else None,
        }
