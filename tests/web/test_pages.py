import html
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from bench import history
from loadbook import Project
from loadbook.insight.reports import REPORTS
from loadbook.web import formats
from tests.web import sample


def text_of(answer, status=200):
    assert answer.status_code == status
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.text)).split())


def rows_of(answer):
    return re.findall(r'data-row><a href="/(?:jobs|runs)/(\w+)', answer.text)


def nodes_of(answer):
    return re.findall(r'data-node="\d+"[^>]*>\s*<title>([^:]*):', answer.text)


def lanes_of(answer):
    return dict(re.findall(r'data-job="(\w+)" data-status="([\w ]+)"', answer.text))


@pytest.fixture
def edited(shop, tmp_path, client_of):
    """The shop's console, after some SQL."""

    def edit(script):
        folder = shutil.copytree(shop, tmp_path / "shop")
        with closing(sqlite3.connect(folder / ".loadbook" / "control.db")) as db:
            db.executescript(script)
        return client_of(folder, "prod")

    return edit


@pytest.fixture(scope="module")
def crowded(tmp_path_factory, client_of):
    folder = tmp_path_factory.mktemp("crowded")
    history.build(folder, jobs=300, attempts=900)
    return client_of(folder)


def test_trouble_comes_first_with_its_command(client):
    answer = client.get("/")
    assert rows_of(answer)[:4] == ["invoices", "supplier_prices", "receivables", "finance_mart"]
    text = text_of(answer)
    assert "1 job failed, 1 late" in text
    assert sample.DRIFT in text
    assert re.search(r"loadbook run nightly --date [\d-]+ -s invoices", text)
    assert "loadbook unpause supplier_prices" in text


@pytest.mark.parametrize(
    ("query", "jobs"),
    [
        ("status=blocked", {"receivables", "finance_mart"}),
        ("status=late", {"supplier_prices"}),
        ("batch=hourly", {"stock", "baskets", "sessions"}),
        ("stage=marts", {"sales_mart", "finance_mart"}),
        ("tag=ledger", {"invoices", "payments"}),
        ("owner=sales", {"customers", "tickets"}),
        ("source=billing&status=succeeded&tag=&q=", {"payments", "refunds"}),
        ("q=TAX_region", {"invoices"}),
        ("q=notes+credit", {"invoices"}),
        ("batch=gone", set()),
    ],
)
def test_filters(query, jobs, client):
    assert set(rows_of(client.get(f"/?{query}"))) == jobs


def test_pages_hold_every_job_once(crowded):
    pages = [rows_of(crowded.get(f"/?page={number}")) for number in range(1, 7)]
    assert len({job for page in pages for job in page}) == sum(map(len, pages)) == 300
    assert rows_of(crowded.get("/?page=99")) == pages[-1]


def test_runs_are_listed_newest_first(client):
    assert rows_of(client.get("/runs")) == [str(run) for run in range(32, 7, -1)]
    assert rows_of(client.get("/runs?status=failed&batch=nightly")) == ["30"]
    assert rows_of(client.get("/runs?status=running")) == ["32"]


def test_a_timeline_shows_every_job_that_was_due(client):
    answer = client.get(f"/runs/{sample.FAILED_RUN}")
    lanes = lanes_of(answer)
    assert {job: status for job, status in lanes.items() if status != "succeeded"} == {
        "invoices": "failed",
        "receivables": "blocked",
        "finance_mart": "blocked",
        "supplier_prices": "paused",
    }
    assert "customers 2 tries" in text_of(answer)
    assert f'href="{sample.LINK}"' in answer.text
    live = lanes_of(client.get(f"/runs/{sample.LIVE_RUN}"))
    assert {"running", "waiting"} <= set(live.values())
    assert lanes_of(client.get("/runs/1"))["supplier_prices"] == "succeeded"


def test_each_page_of_a_large_run_fills_the_width(crowded):
    for number in (1, 2):
        answer = crowded.get(f"/runs/3?page={number}")
        bars = re.findall(r'<rect class="good" x="([\d.]+)%" width="([\d.]+)%" y', answer.text)
        assert len(lanes_of(answer)) == 150
        assert min(float(x) for x, _ in bars) < 1
        assert max(float(x) + float(width) for x, width in bars) > 99


def test_a_run_whose_process_is_gone_has_died(edited):
    client = edited("UPDATE calls SET expires_at = '2020-01-01 00:00:00'")
    assert "32" in rows_of(client.get("/runs?status=failed"))
    assert "No run matches" in text_of(client.get("/runs?status=running"))
    answer = client.get("/runs/32")
    assert "It never ended" in text_of(answer)
    assert {"unknown", "not started"} <= set(lanes_of(answer).values())


def test_a_job_shows_what_changed_and_what_to_do(client):
    text = text_of(client.get("/jobs/invoices"))
    assert "Changed since it last succeeded" in text
    assert "on_drift evolve fail" in text
    assert "Needed by receivables Blocked" in text
    assert re.search(r"Next step\..*loadbook run nightly --date", text)
    assert "Rebuilt 12 partitions." in text_of(client.get("/jobs/customer_360"))
    assert client.get("/jobs/customers?run=30").text.count("<details") == 2


def test_a_removed_job_keeps_its_page(edited):
    client = edited("UPDATE attempts SET job = 'old' WHERE job = 'products' AND run = 1")
    assert "no longer in the catalog" in text_of(client.get("/jobs/old"))
    assert lanes_of(client.get("/runs/1"))["old"] == "succeeded"


def test_lineage_holds_only_what_a_job_needs_and_feeds(client):
    around = {"billing", "invoices", "payments", "receivables", "finance_mart"}
    assert set(nodes_of(client.get("/graph?job=receivables"))) == around


def test_a_large_graph_is_grouped_and_opens(crowded):
    groups = nodes_of(crowded.get("/graph"))
    assert (len(groups), "raw · crm" in groups) == (21, True)
    opened = nodes_of(crowded.get("/graph?stage=raw&source=crm"))
    assert sum(name.startswith("raw_crm_") for name in opened) == 16
    assert len(opened) < 25


def test_any_two_versions_can_be_compared(client):
    newest = text_of(client.get("/catalog"))
    assert "retries 2 4" in newest
    assert "+ Added job refunds" in newest
    assert "lookback" not in newest
    back = text_of(client.get("/catalog/1?against=3"))
    assert "Removed job refunds" in back
    assert "lookback 2h null" in back


@pytest.mark.parametrize("name", REPORTS)
def test_reports(name, client):
    answer = client.get(f"/reports/{name}?since=30d")
    assert f"loadbook report {name}" in text_of(answer)
    assert ("<table" in answer.text) == (name != "volumes")


def test_only_quick_periods_are_offered(client, monkeypatch):
    monkeypatch.setattr("loadbook.insight.reports.MOST_ATTEMPTS", 130)  # about ten nights
    assert re.findall(r'value="(\d+d)"', client.get("/reports/rows").text) == ["1d", "7d"]
    assert client.get("/reports/rows?since=30d").status_code == 400


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/jobs/invoice", 404, "Did you mean 'invoices'?"),
        ("/jobs/", 404, "There is no job"),
        ("/graph?job=invoice", 404, "Did you mean 'invoices'?"),
        ("/runs/99", 404, "There is no run 99"),
        ("/runs/last", 400, "whole number"),
        ("/runs/" + "9" * 30, 400, "whole number"),
        ("/?page=%C2%B2", 400, "whole number"),
        ("/runs?batch=%00", 400, "NUL"),
        ("/catalog/0", 404, "The newest is 3"),
        ("/catalog/2?against=9", 404, "The newest is 3"),
        ("/reports/row", 404, "Did you mean 'rows'?"),
        ("/reports/rows?since=ever", 400, "loadbook report rows --since PERIOD"),
        ("/static/app.py", 404, "no page at this address"),
    ],
)
def test_bad_addresses_are_explained(path, status, said, client):
    assert said in text_of(client.get(path), status)


@pytest.mark.parametrize(
    "link", ["javascript:alert(1)", "data:text/html,x", "//a.example", "http:"]
)
def test_only_web_addresses_become_links(link, edited):
    client = edited(f"UPDATE remote_runs SET link = '{link}'")
    for path in ("/runs/30", "/jobs/customer_360"):
        assert f'href="{link}' not in client.get(path).text
    assert link in text_of(client.get("/jobs/customer_360"))


def test_hidden_characters_are_spelt_out():
    page = formats.templates().from_string("{{ text }}").render(text="a\u202eb\x1b<i>")
    assert page == r"a\u202eb\x1b&lt;i&gt;"


def test_an_edited_catalog_is_announced(edited):
    client = edited("UPDATE catalog_changes SET spec = '{}' WHERE name = 'orders'")
    assert "edited by hand" in text_of(client.get("/"))
    assert "edited by hand" in text_of(client.get("/catalog"))
    for path in ("/runs/30", "/jobs/orders", "/graph"):
        assert client.get(path).status_code == 200


def test_a_new_project_is_left_as_it_is(tmp_path, client_of):
    Project.init(tmp_path)
    client = client_of(tmp_path)
    assert "Nothing has run in dev yet" in text_of(client.get("/runs"))
    assert client.get("/metrics").text == ""
    assert not (tmp_path / ".loadbook").exists()
    (tmp_path / ".loadbook").mkdir()
    (tmp_path / ".loadbook" / "control.db").write_text("Not a database. " * 100)
    assert "Check `control:`" in text_of(client.get("/"), 503)


def test_every_page_reads_postgres(postgres, tmp_path, client_of, monkeypatch):
    monkeypatch.setenv(postgres.secret, postgres.password)
    history.build(tmp_path, jobs=10, attempts=30, control=postgres.connection)
    client = client_of(tmp_path)
    job = "raw_crm_orders_0000"
    for path in ("/", "/runs/3", f"/jobs/{job}?failed=1", "/graph", "/catalog", "/metrics"):
        assert job in client.get(path).text
    assert rows_of(client.get("/runs")) == ["3", "2", "1"]


def test_listing_the_commands_does_not_import_the_console():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "loadbook", "--help"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "typer" in imported
    assert re.findall("starlette|jinja2|uvicorn", imported) == []
