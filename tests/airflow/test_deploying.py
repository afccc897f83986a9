"""The files in examples/deploying, run as far as they can be without their platforms."""

import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "deploying"
PROGRAMS = Path(sys.executable).parent
MARKUP = "<img src=x onerror=alert(1)>&amp;"


@pytest.fixture
def prod(music):
    music.save(environments={"prod": {}})
    return music


def call(words, folder, **variables):
    """With as bare an environment as cron's."""
    bare = {"PATH": f"{PROGRAMS}{os.pathsep}{os.defpath}", **variables}
    return subprocess.run(words, cwd=folder, env=bare, capture_output=True, text=True)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.rows = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if self.rows:
            self.rows[-1].append(data)


class Watcher(NotebookClient):
    """Keeps every state of an output, where a notebook keeps the last."""

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"].endswith("display_data"):
            self.drawn.append(msg["content"]["data"]["text/html"])
        return super().process_message(msg, cell, cell_index)


def test_the_notebook_shows_progress_and_results_inside_a_running_event_loop(prod):
    prod.code("def build():\n    return 7\n")
    prod.loads[MARKUP] = prod.load(f"{MARKUP}!", target_table="odd")
    prod.save(tasks={"build": {"python": "work:build"}})
    notebook = nbformat.read(EXAMPLES / "run.ipynb", 4)
    recipe = notebook.cells[1].source
    assert recipe in (ROOT / "docs" / "deploying.md").read_text()
    notebook.cells[0].source += f"\nfolder = {str(prod.folder)!r}\nimport asyncio"
    notebook.cells[0].source += "\nprint(asyncio.get_running_loop().is_running())"
    mend = f"Project.open(folder, env).pause({MARKUP!r})\n"
    notebook.cells.append(nbformat.v4.new_code_cell(mend + recipe))
    kernel = Watcher(notebook, allow_errors=True, timeout=600, startup_timeout=300)
    kernel.drawn = []
    kernel.execute()

    assert notebook.cells[0].outputs[0].text == "True\n"
    table, error = notebook.cells[1].outputs
    assert (error.ename, error.evalue) == ("RuntimeError", "Run 1 failed")
    rows = {row[0]: row for row in Page(table.data["text/html"]).rows}
    assert (rows["album"][2], rows["album"][4:6]) == ("succeeded", ["3", "3"])
    assert (rows["build"][5], rows[MARKUP][2]) == ("7", "failed")
    assert f"{MARKUP}!" in rows[MARKUP][-1]
    assert "Not started: invoice" in table.data["text/plain"]
    pages = [Page(html) for html in kernel.drawn]
    assert ["album", "raw", "running"] in (row for page in pages for row in page.rows)
    tags = set().union(*(page.tags for page in pages))
    assert tags == {"div", "p", "b", "progress", "table", "tr", "th", "td"}
    [resumed] = notebook.cells[2].outputs
    assert re.match(r"Run 1 of nightly for \S+ succeeded", resumed.data["text/plain"])


def test_the_cron_line_runs_what_is_due_once(prod, tmp_path):
    line = (EXAMPLES / "crontab").read_text().splitlines()[-1]
    assert line in (ROOT / "docs" / "deploying.md").read_text()
    command = line.split(maxsplit=5)[5].replace("/srv/music/.venv/bin", str(PROGRAMS))
    command = command.replace("/srv/music", str(prod.folder)).replace("/var/log", str(tmp_path))
    assert [call(["sh", "-c", command], tmp_path).returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "loadbook.log").read_text().endswith("Nothing is due.\n")
    assert prod.rows("artist") == 2


def test_the_cron_jobs_command_writes_only_to_its_volumes(prod, tmp_path):
    prod.spec["connections"]["lake"]["path"] = str(tmp_path / "lake")
    prod.save()
    [entry] = re.findall(r"^ENTRYPOINT (.*)", (EXAMPLES / "Dockerfile").read_text(), re.MULTILINE)
    job = yaml.safe_load((EXAMPLES / "cronjob.yaml").read_text())["spec"]["jobTemplate"]
    [container] = job["spec"]["template"]["spec"]["containers"]
    before = set(prod.folder.iterdir())
    done = call([*json.loads(entry), *container["args"]], prod.folder)
    assert (done.returncode, "4 jobs succeeded" in done.stdout) == (0, True), done.stderr
    written = {f"/project/{path.name}" for path in set(prod.folder.iterdir()) - before}
    assert written
    assert written <= {mount["mountPath"] for mount in container["volumeMounts"]}


def test_the_workflow_passes_sound_specs_and_fails_a_missing_table(prod, tmp_path):
    steps = yaml.safe_load((EXAMPLES / "check-specs.yml").read_text())["jobs"]["check"]["steps"]
    summary = tmp_path / "summary.md"

    def statuses():
        scripts = [step["run"] for step in steps if step.get("run", "").startswith("loadbook")]
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]
        runs = (call([*shell, one], prod.folder, GITHUB_STEP_SUMMARY=summary) for one in scripts)
        return [done.returncode for done in runs]

    assert statuses() == [0, 0]
    prod.misspell("album")
    assert statuses() == [0, 2]
    assert "Did you mean 'Album'?" in summary.read_text()
    assert not (prod.folder / "lake").exists()
