import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_every_declared_package_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    del project["project"]["optional-dependencies"]["airflow"]  # it has an environment of its own
    groups = [
        project["project"]["dependencies"],
        *project["project"]["optional-dependencies"].values(),
        *project["dependency-groups"].values(),
    ]
    lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert [pin for pin in pins if pin.url] == []

    def is_pinned(wanted):
        return any(
            canonicalize_name(pin.name) == canonicalize_name(wanted.name)
            and all(exact.version in wanted.specifier for exact in pin.specifier)
            for pin in pins
        )

    unpinned = [text for group in groups for text in group if not is_pinned(Requirement(text))]
    assert unpinned == [], "Run `make pins`."
