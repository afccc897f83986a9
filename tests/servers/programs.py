"""Where each server's programs are: in .tools/, on PATH, or where a system package puts them."""

import os
import shutil
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
PROGRAMS = {
    "postgres": ("postgres", "initdb"),
    "mariadb": ("mariadbd", "mariadb-install-db"),
    "mysql": ("mysqld",),
    "minio": ("minio",),
    "azurite": ("azurite-blob", "node"),
    "vault": ("vault",),
    "chromium": ("chromium",),
    "airflow": ("airflow",),
    "datasette": ("datasette",),
    "spark": ("java",),
    "json_server": ("json-server", "node"),
}


class Missing(Exception):
    """A server that is not installed."""


def find(server, program):
    versioned = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: path.parent.name, reverse=True
    )
    folders = [
        TOOLS / server / "bin",
        TOOLS / server / "scripts",
        TOOLS / server / "node_modules" / ".bin",
        os.environ.get("PATH", os.defpath),
        *versioned,
        "/usr/sbin",
    ]
    found = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    if found is None or (server == "mysql" and Path(found).resolve().name == "mariadbd"):
        raise Missing(f"{server} is not installed (no {program}): see docs/contributing.md")
    return found


def installed(server):
    try:
        for program in PROGRAMS[server]:
            find(server, program)
    except Missing:
        return False
    return True


def in_ci():
    return os.environ.get("CI", "").lower() in ("true", "1")
