import shutil
from pathlib import Path

import pytest

from tests.rest.styled import Adf, Resource, odata

EXAMPLE = Path(__file__).parents[2] / "examples" / "cmic"
AP = "/cmictest/ap-rest-api/rest/1"


def at(day):
    return f"2024-03-{day:02}T08:00:00-05:00"


def audited(prefix, key, finder=True):
    updated, created = f"{prefix}IuUpdateDate", f"{prefix}IuCreateDate"
    by_date = ("auditDate", f"coalesce({updated}, {created}) > '{{}}'")
    rows = [{key: n, updated: at(n + 1) if n % 2 else None, created: at(n)} for n in range(1, 9)]
    return Resource(
        [key, updated, created], [key], {"selectByDate": by_date} if finder else {}, rows
    )


@pytest.fixture
def cmic(site, api, monkeypatch):
    """The example, pointed at an imitation. Gives its resources by name."""
    lines = [{"VouNum": number, "LineNum": line} for number in range(1, 9) for line in (1, 2)]
    by_voucher = {"ByVoucher": ("VouNum", "VouNum = {}")}
    resources = {
        "/cmictest/glrestapi/rest/v1/glcompany": audited("Comp", "CompVUuid"),
        f"{AP}/apvendor": audited("Bpven", "BpvenVUuid"),
        f"{AP}/apallvouchers": audited("Vou", "VouNum", finder=False),
        f"{AP}/apvoucherlines": Resource(list(lines[0]), list(lines[0]), by_voucher, lines),
        f"{AP}/apinsurance": audited("Ins", "InsVUuid", finder=False),
    }
    api.answer = Adf(resources)
    shutil.copytree(EXAMPLE, site.cli.path, dirs_exist_ok=True)
    site.cli.edit("loadbook.yaml", "https://cmic.example.com", api.url)
    monkeypatch.setenv("CMIC_USER", "CLIENT||USER")
    monkeypatch.setenv("CMIC_PASSWORD", "only-for-tests")
    return {path.rpartition("/")[2]: resource for path, resource in resources.items()}


def test_the_cmic_example_loads_and_follows_changes(site, api, cmic):
    site.cli("plan")
    site.cli("run everything --date 2030-01-01")
    assert site.rows("CompVUuid", table="companies") == list(range(1, 9))
    assert len(site.rows("VouNum", table="voucher_lines")) == 16

    vouchers = cmic["apallvouchers"].rows
    vouchers[1]["VouIuUpdateDate"] = at(20)
    vouchers[0] = {"VouNum": 9, "VouIuCreateDate": at(21)}
    cmic["apvoucherlines"].rows += [{"VouNum": 9, "LineNum": 1}, {"VouNum": 2, "LineNum": 3}]
    cmic["apvendor"].rows.append({"BpvenVUuid": 9, "BpvenIuCreateDate": at(21)})
    site.cli("run payables --date 2030-01-02T00:00")

    log = {entry["job"]: entry for entry in site.log() if entry["run"] == 2}
    counts = {
        job: (e["rows_inserted"], e["rows_updated"], e["rows_deleted"]) for job, e in log.items()
    }
    assert counts == {"vendors": (1, 0, 0), "vouchers": (1, 1, 1), "voucher_lines": (2, 0, 2)}
    assert (log["vendors"]["requests"], log["vendors"]["rows_read"]) == (1, 3)
    assert not any(entry["warnings"] for entry in site.log())
    assert "selectByDate;auditDate=2024-03-08T07:59:59-05:00" in api.sent("finder")
    assert "VouNum" in api.sent("fields")
    assert api.most_within(1) <= 15
    assert "requests 1, retries 0, throttled" in site.cli("log").text


def test_discover_proposes_keys_and_audit_dates_from_describe(site, cmic):
    found = site.cli("discover cmic --schema ap-rest-api/rest/1 --write --json").json
    assert [(load["name"], load["keys"], load["watermark"]) for load in found["loads"]] == [
        ("apinsurance", ["InsVUuid"], ["InsIuUpdateDate", "InsIuCreateDate"])
    ]
    site.cli("run everything -s apinsurance")
    assert site.rows("InsVUuid", table="apinsurance") == list(range(1, 9))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("finder: ByVoucher", "finder: ByVouchr", "Did you mean 'ByVoucher'"),
        ("param: auditDate", "param: AuditDate", "Did you mean 'auditDate'"),
        ("[VouNum, LineNum]", "[VouNum, LineNo]", "Did you mean 'LineNum'"),
        ("keys: [CompVUuid]", "keys: [CompUuid]", "Did you mean 'CompVUuid'"),
    ],
)
def test_plan_checks_a_spec_against_describe(site, cmic, old, new, words):
    site.cli.edit("jobs/cmic.yaml", old, new)
    assert words in site.problems("plan")


def test_plan_refuses_a_watermark_that_cannot_be_filtered(site, cmic):
    cmic["apallvouchers"].unqueryable = ("VouIuUpdateDate",)
    assert "cannot be filtered by 'VouIuUpdateDate'" in site.problems("plan")


@pytest.mark.parametrize("paging", [None, {"size": 50}])
def test_odata_is_discovered_filtered_and_paged(site, api, paging):
    rows = [{"Id": n, "Status": "open" if n else "void", "ModifiedAt": at(n + 1)} for n in range(6)]
    api.answer = lambda request: odata(rows, request)
    site.connection = {"style": "odata"}
    (proposed,) = site.declare().cli("discover api --json").json["loads"]
    facts = {name: proposed[name] for name in ("pattern", "keys", "watermark")}
    assert (facts["keys"], facts["watermark"]) == (["Id"], ["ModifiedAt"])

    endpoint = {"path": "Orders", "params": {"$filter": "Status eq 'open'"}, "paging": paging}
    site.declare(endpoint, **facts, deletes="hard").cli("plan")
    site.run()
    rows[1:3] = [{"Id": 7, "Status": "open", "ModifiedAt": None}, rows[2] | {"ModifiedAt": at(9)}]
    entry = site.run()
    assert [entry[f"rows_{n}"] for n in ("read", "inserted", "updated", "deleted")] == [3, 1, 1, 1]
    assert (site.rows("Id"), entry["warnings"]) == ([2, 3, 4, 5, 7], [])
