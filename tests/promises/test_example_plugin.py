"""examples/plugin installs, passes the shipped conformance checks, and fails them when broken."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
FAULTS = {
    "lost rows": ("range(batches.num_record_batches)", "range(1)", "slices hold 2 rows, not 3"),
    "column order": (".select(columns)", "", "Asked for ('name', 'id')"),
    "cut values": (
        "Column(field.name, field.type,",
        "Column(field.name, pa.string(),",
        "On day 1, full_reload holds",
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*install, "--python", sys.executable, "--target", folder, EXAMPLE], check=True)
    return folder


def its_tests(site, monkeypatch, *arguments):
    monkeypatch.setenv("PYTHONPATH", str(site))
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run([*command, "-c", "pyproject.toml"], cwd=EXAMPLE, capture_output=True)


def test_it_conforms(site, monkeypatch):
    assert b"2 passed" in (out := its_tests(site, monkeypatch).stdout), out.decode()


@pytest.mark.parametrize(("old", "new", "complaint"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_source_is_caught(site, tmp_path, monkeypatch, old, new, complaint):
    copy = shutil.copytree(site, tmp_path / "site")
    source = copy / "loadbook_example" / "arrow_folder.py"
    source.write_text(source.read_text().replace(old, new))
    assert complaint in its_tests(copy, monkeypatch, "-k", "arrow_folder").stdout.decode()


def test_a_faulty_pattern_is_caught(site, tmp_path, monkeypatch):
    copy = shutil.copytree(site, tmp_path / "site")
    pattern = copy / "loadbook_example" / "keep_deleted.py"
    pattern.write_text(pattern.read_text().replace('Upsert(deletes="soft")', "Upsert"))
    assert "must give a Decision" in its_tests(copy, monkeypatch, "-k", "keep").stdout.decode()
