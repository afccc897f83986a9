"""procfwk's and CF.Cumulus's metadata: each worker pipeline becomes a remote task."""

from collections import Counter
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from loadbook.importers import procfwk_tables as shapes
from loadbook.importers.draft import Draft, DraftJob, Fields, off_or_none, slug, stated
from loadbook.importers.places import secret_for, secret_named
from loadbook.importers.procfwk_alerts import carry_alerts
from loadbook.importers.rows import Row, folded
from loadbook.importers.tables import ControlTables, Database
from loadbook.spec.passwords import names_a_secret, passwords_in

_POLICIES = {"none": "continue", "simple": "stop", "dependencychain": "dependents"}
_EXAMPLE_PRECURSOR = "dboexamplecustomexecutionprecursor"
_CARRIED = (
    *("FailureHandling", "OverideRestart", "UnknownWorkerResultBlocks", "UseExecutionBatches"),
    *("CancelledWorkerResultBlocks", "PipelineStatusCheckDuration", "ExecutionPrecursorProc"),
    *("UseFrameworkEmailAlerting", "EmailAlertBodyTemplate", "AlertingFromUsername"),
)
_NOT_NEEDED = (
    *("SPNHandlingMethod", "PipelineAuthenticationMethod"),  # each credential's row tells
    *("FrameworkFactoryResourceGroup", "PreviousPipelineRunsQueryRange"),  # leases do that
)


def carry(tables: ControlTables, draft: Draft) -> None:
    _Framework(tables, draft).carry()


@dataclass
class _Framework:
    tables: ControlTables
    draft: Draft
    stages: dict[str, str] = field(default_factory=dict)  # by id
    jobs: dict[str, DraftJob] = field(default_factory=dict)  # by id

    def carry(self) -> None:
        tables, draft = self.tables, self.draft
        pipelines = tables.rows(shapes.PIPELINES)
        pipelines.sort(key=lambda row: row.number("PipelineId") or 0)
        self._read_properties()
        stages = tables.rows(shapes.STAGES)
        stages.sort(key=lambda r: (r.number("ExecutionOrderId") or 0, r.number("StageId") or 0))
        for row in stages:
            name = draft.add_stage(slug(row.text("StageName")), enabled=row.flag("Enabled"))
            self.stages[row.key("StageId")] = name
        self._workers(pipelines)
        self._parameters()
        self._batches()
        self._dependencies()
        carry_alerts(
            tables, draft, {key: job.name for key, job in self.jobs.items()}, self.settings
        )
        self._what_stays_behind()

    def _read_properties(self) -> None:
        rows = [
            row for row in self.tables.rows_if_any(shapes.PROPERTIES) if not row.text("ValidTo")
        ]
        rows.sort(key=lambda row: row.number("PropertyId") or 0)
        values = {row.text("PropertyName"): row.text("PropertyValue") for row in rows}
        self.settings = Row(values, "Properties")
        known = {folded(name) for name in (*_CARRIED, *_NOT_NEEDED)}
        if unknown := [name for name in values if folded(name) not in known]:
            self.draft.leave(
                f"These properties mean nothing here: {', '.join(unknown)}.",
                "If a worker needs one, make it a parameter of the task or of its batch.",
            )

    def _workers(self, pipelines: list[Row]) -> None:
        draft = self.draft
        factories = _by(self.tables.rows(shapes.ORCHESTRATORS), "OrchestratorId")
        links = _by(self.tables.rows_if_any(shapes.AUTH_LINKS), "PipelineId")
        sound = []
        for row in pipelines:
            if row.key("StageId") in self.stages and row.key("OrchestratorId") in factories:
                sound.append(row)
            else:
                draft.leave(
                    "Left out, since its stage or its orchestrator is not in the tables.",
                    "Export every table whole, or add the task by hand.",
                    f"{row.text('PipelineName')} (PipelineId {row.key('PipelineId')})",
                )
        uses = [
            (row.key("OrchestratorId"), link.key("CredentialId") if link else "")
            for row in sound
            for link in [links.get(row.key("PipelineId"))]
        ]
        connections = self._connections(factories, list(dict.fromkeys(uses)))
        choices = [
            (name, f"{name} {row.key('PipelineId')}")
            for row in sound
            for name in [row.text("PipelineName")]
        ]
        for row, name, use in zip(sound, draft.job_names(choices), uses, strict=True):
            stage, key = self.stages[row.key("StageId")], row.key("PipelineId")
            fields = stated(
                pipeline=row.text("PipelineName"),
                connection=connections[use],
                stage=stage,
                enabled=off_or_none(row.flag("Enabled")),
            )
            job = DraftJob(name, stage, "tasks", fields, f"PipelineId {key}")
            self.jobs[key] = draft.jobs[name] = job

    def _connections(
        self, factories: dict[str, Row], uses: list[tuple[str, str]]
    ) -> dict[tuple[str, str], str]:
        """One for each orchestrator and credential, unless the project has one of that name."""
        draft = self.draft
        subscriptions = _by(self.tables.rows_if_any(shapes.SUBSCRIPTIONS), "SubscriptionId")
        principals = _by(self.tables.rows_if_any(shapes.PRINCIPALS), "CredentialId")
        identities = Counter(factory for factory, _ in uses)
        seconds = self.settings.number("PipelineStatusCheckDuration")
        names = {}
        for key, credential in uses:
            row, principal = factories[key], principals.get(credential)
            own = row.text("OrchestratorName")
            who = (principal and principal.text("PrincipalName")) or f"identity {credential}"
            name = slug(own if identities[key] == 1 else f"{own} {who}")
            kind, called = ("data_factory", "factory")
            if row.key("OrchestratorType") == "syn":
                kind, called = ("synapse", "workspace")
            if (known := draft.existing(name)) and draft.type_of(known) == kind:
                names[key, credential] = known
                continue
            subscription = subscriptions.get(row.key("SubscriptionId"))
            tenant = subscription.key("TenantId") if subscription else ""
            fields = stated(
                type=kind,
                description=row.text("Description"),
                subscription_id=row.key("SubscriptionId"),
                resource_group=row.text("ResourceGroupName"),
                **{called: own},
                auth=self._auth(name, who, tenant, principal, bool(credential)),
                poll_interval=f"{seconds}s" if seconds and seconds != 30 else None,
            )
            names[key, credential] = draft.connect(name, fields)
        return names

    def _auth(self, name: str, who: str, tenant: str, row: Row | None, linked: bool) -> Fields:
        if not linked:
            self.draft.leave(
                f"No service principal is linked to the workers of {name}, so it signs in by the "
                "machine's managed identity.",
                "Let that identity run its pipelines, or give the connection another `auth`.",
            )
            return {"type": "managed_identity"}
        row = row or Row({}, "")
        secret = secret_named(row.text("PrincipalSecretUrl"))
        if secret:
            vault = row.text("PrincipalSecretUrl").partition("/secrets/")[0]
            self.draft.leave(
                f"Secrets in {vault} are named, and not yet read from there.",
                "Make that vault the project's `secrets` (docs/secrets.md), or set them in .env.",
            )
        else:
            secret = secret_for(slug(who), "secret")
            self.draft.leave(
                f"The secret of {who} is not copied from the database.", f"Set {secret['secret']}."
            )
        client = row.key("PrincipalId") or secret_named(row.text("PrincipalIdUrl"))
        return {
            "type": "service_principal",
            "tenant_id": tenant or secret_for(name, "tenant_id"),
            "client_id": client or secret_for(slug(who), "client_id"),
            "client_secret": secret,
        }

    def _parameters(self) -> None:
        rows = self.tables.rows_if_any(shapes.PARAMETERS)
        for row in sorted(rows, key=lambda row: row.number("ParameterId") or 0):
            job, name = self.jobs.get(row.key("PipelineId")), row.text("ParameterName")
            text = row.exact("ParameterValue")
            if job is None or text is None:  # without a value, the pipeline's default holds
                continue
            value: object = text
            if text and (names_a_secret(name) or passwords_in(text)):
                value = secret = secret_for(job.name, name)
                self.draft.leave(
                    f"The parameter {name} looks like a password, so its value is not copied.",
                    f"Set the secret {secret['secret']} to it.",
                    job.name,
                )
            job.fields.setdefault("parameters", {})[name] = value

    def _batches(self) -> None:
        draft, settings = self.draft, self.settings
        policy = _POLICIES.get(settings.key("FailureHandling") or "simple")
        if policy is None:
            raise settings.fault("FailureHandling", "is not None, Simple or DependencyChain")
        shared = stated(
            on_failure=None if policy == "stop" else policy,
            cancelled_blocks=off_or_none(settings.flag("CancelledWorkerResultBlocks")),
            unknown_blocks=off_or_none(settings.flag("UnknownWorkerResultBlocks")),
            precursor=self._precursor(),
        )
        in_use = settings.flag("UseExecutionBatches", default=False)
        links = self.tables.rows_if_any(shapes.BATCH_STAGES)
        rows = self.tables.rows_if_any(shapes.BATCHES)
        if not (in_use and rows and links):
            draft.add_batch("default", {"stages": list(self.stages.values()), **shared})
        for row in sorted(rows, key=lambda row: row.text("BatchName")):
            own = {
                link.key("StageId") for link in links if link.key("BatchId") == row.key("BatchId")
            }
            stages = [name for key, name in self.stages.items() if key in own]
            name = slug(row.text("BatchName"))
            if not stages:
                draft.leave(f"The batch {name} has no stages.", "Add it by hand if it is needed.")
                continue
            enabled = off_or_none(in_use and row.flag("Enabled", default=False))
            draft.add_batch(name, stated(stages=stages, **shared, enabled=enabled))
            if not in_use:
                draft.leave(
                    "UseExecutionBatches is off, so the named batches are disabled.",
                    "Enable those that you want.",
                )

    def _precursor(self) -> str | None:
        draft, tables = self.draft, self.tables
        procedure = self.settings.text("ExecutionPrecursorProc")
        if folded(procedure) in ("", _EXAMPLE_PRECURSOR):
            return None
        unread = "What it changes in the metadata tables no longer has any effect"
        on = draft.existing(tables.label) if isinstance(tables, Database) else None
        if not on or draft.type_of(on) in ("sqlite", "duckdb") or not self.stages:
            draft.leave(
                f"The precursor {procedure} needs a connection to its database. {unread}.",
                "If it does more, add it as a `procedure` task, and name that as each batch's "
                "`precursor`.",
            )
            return None
        [name], stage = draft.job_names([["precursor"]]), next(iter(self.stages.values()))
        fields = {"procedure": procedure.replace("[", "").replace("]", ""), "connection": on}
        draft.jobs[name] = DraftJob(name, stage, "tasks", {**fields, "stage": stage})
        draft.leave(
            f"The precursor {procedure} still runs first. {unread}.",
            "If that is all it does, remove it, and choose jobs with batches.",
            name,
        )
        return name

    def _dependencies(self) -> None:
        draft, order = self.draft, list(self.stages.values())
        needs: dict[str, set[str]] = {}
        for row in self.tables.rows_if_any(shapes.DEPENDENCIES):
            first = self.jobs.get(row.key("PipelineId"))
            then = self.jobs.get(row.key("DependantPipelineId"))
            if not (first and then):
                continue
            before, after = first.fields["stage"], then.fields["stage"]
            if order.index(before) > order.index(after):
                draft.leave(
                    f"Its dependency on {first.name} is left out: that runs in a later stage.",
                    "Move one of them if the order matters.",
                    then.name,
                )
                continue
            needs.setdefault(then.name, set()).add(first.name)
            if any(after in one["stages"] and before not in one["stages"] for one in self._live()):
                draft.leave(
                    f"It depends on {first.name}, which one of its batches does not run. It now "
                    "waits for that job's latest attempt to have succeeded.",
                    "Remove it from `depends_on` if it should not.",
                    then.name,
                )
        while cycle := _cycle(needs):
            needs[cycle[1]].discard(cycle[0])
            draft.leave(
                f"Its dependency on {cycle[0]} is left out: it closed a cycle.",
                "Check the order of these jobs.",
                cycle[1],
            )
        for name, needed in needs.items():
            draft.jobs[name].fields["depends_on"] = sorted(needed)

    def _live(self) -> list[Fields]:
        return [batch for batch in self.draft.batches.values() if batch.get("enabled", True)]

    def _what_stays_behind(self) -> None:
        draft, tables = self.draft, self.tables
        if absent := [shape.name for shape in shapes.OPTIONAL if not tables.find(shape)]:
            draft.leave(
                f"These tables were not found, and are taken as empty: {', '.join(absent)}.",
                "If they have rows, export them too and import again.",
            )
        draft.leave(
            "Schedules are the factory's triggers, which the tables do not hold.",
            "Give each batch a `schedule`, turn the triggers off, and use `loadbook run --due`.",
        )
        if self.settings.flag("OverideRestart", default=False):
            draft.leave(
                "OverideRestart is on, but a failed run is resumed here.",
                "A new business date starts over anyway. Within one, use `loadbook run --afresh`.",
            )
        if tables.rows_if_any(shapes.CURRENT_EXECUTION):
            draft.leave(
                "CurrentExecution holds an unfinished run, and runs are not carried.",
                "Finish it there first, or its workers will all run again here.",
            )
        if tables.find(shapes.DATASETS):
            draft.leave(
                "CF.Cumulus's workers go on reading its ingest and transform tables.",
                "Keep that database. `loadbook discover` proposes loads to replace those workers.",
            )


def _by(rows: list[Row], column: str) -> dict[str, Row]:
    return {row.key(column): row for row in rows}


def _cycle(needs: dict[str, set[str]]) -> list[str] | None:
    """Each job in it is needed by the next."""
    try:
        TopologicalSorter({name: sorted(needs[name]) for name in sorted(needs)}).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None
