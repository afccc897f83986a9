import zipfile

import pytest

from tests.installs.__main__ import EXTRAS, IMPORTS
from tests.installs.clean import ROOT, Environment, wheel


@pytest.mark.slow
def test_the_wheel_is_whole_and_works_with_no_extra(tmp_path):
    built = wheel(tmp_path / "dist")
    sources = ROOT / "src"
    files = (file for file in sources.rglob("*") if file.is_file() and file.suffix != ".pyc")
    with zipfile.ZipFile(built) as archive:
        assert {file.relative_to(sources).as_posix() for file in files} <= set(archive.namelist())
    Environment.holding(tmp_path, built, "--constraint", ROOT / "requirements-dev.txt").try_out()


def test_every_extra_is_tried_alone():
    assert IMPORTS.keys() == EXTRAS.keys()
