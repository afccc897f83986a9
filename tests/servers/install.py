"""Install the servers that are missing, where this user may: `python -m tests.servers.install`.

System packages are installed only as root, or through sudo in CI. All else goes into .tools/.
"""

import os
import shutil
import subprocess
import sys

from tests.servers.programs import PROGRAMS, TOOLS, Missing, find, in_ci, installed

AIRFLOW = "apache-airflow==3.3.2"
AZURITE = "azurite@3.35.0"
DATASETTE = "datasette==0.65.7"
JSON_SERVER = "json-server@0.17.4"
BY_HAND = {
    "postgres": "install PostgreSQL's server, or put micromamba on PATH",
    "mariadb": "install MariaDB's server (the package mariadb-server)",
    "mysql": "put MySQL's mysqld or micromamba on PATH",
    "minio": "put minio or micromamba on PATH",
    "azurite": "put npm or micromamba on PATH",
    "vault": "put vault or micromamba on PATH",
    "chromium": "install Chromium (the package chromium)",
    "spark": "install Java 17 or 21, or put micromamba on PATH",
    "airflow": "install apache-airflow in the virtual environment .tools/airflow",
    "datasette": "put datasette on PATH",
    "json_server": "put npm or micromamba on PATH",
}


def run(*command, **env):
    words = [str(word) for word in command]
    print(" ".join(words), flush=True)
    done = subprocess.run(
        words, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        print(done.stdout[-2000:], done.stderr[-2000:], sep="\n", file=sys.stderr)


def from_debian(*packages):
    if not shutil.which("apt-get"):
        return
    if os.geteuid() == 0:
        as_root = []
    elif in_ci() and shutil.which("sudo"):
        as_root = ["sudo", "--non-interactive"]
    else:
        return
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt, "update")
    run(*apt, "install", "--yes", "--no-install-recommends", *packages)


def from_conda_forge(server, package):
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda:
        channel = ["--override-channels", "--channel", "conda-forge"]
        run(conda, "create", "--yes", "--quiet", "--prefix", TOOLS / server, *channel, package)


def from_npm(server, package):
    if not shutil.which("npm"):
        from_conda_forge(server, "nodejs=22")
    try:
        npm = find(server, "npm")
    except Missing:
        return
    path = os.pathsep.join([str(TOOLS / server / "bin"), os.environ.get("PATH", os.defpath)])
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    run(npm, "install", "--prefix", TOOLS / server, *quiet, package, PATH=path)


def from_pypi(server, package):
    """In an environment of its own, so that its dependencies do not bind loadbook's."""
    uv, python = (sys.executable, "-m", "uv"), TOOLS / server / "bin" / "python"
    run(*uv, "venv", "--quiet", "--clear", "--python", sys.executable, TOOLS / server)
    run(*uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, package)


def main():
    ways = [
        ("postgres", lambda: from_debian("postgresql")),
        ("postgres", lambda: from_conda_forge("postgres", "postgresql")),
        ("mariadb", lambda: from_debian("mariadb-server")),
        ("mysql", lambda: from_conda_forge("mysql", "mysql-server")),
        ("minio", lambda: from_conda_forge("minio", "minio-server")),
        ("azurite", lambda: from_npm("azurite", AZURITE)),
        ("vault", lambda: from_conda_forge("vault", "vault")),
        ("chromium", lambda: from_debian("chromium")),
        ("spark", lambda: from_debian("default-jre-headless")),
        ("spark", lambda: from_conda_forge("spark", "openjdk=21")),
        ("airflow", lambda: from_pypi("airflow", AIRFLOW)),
        ("datasette", lambda: from_pypi("datasette", DATASETTE)),
        ("json_server", lambda: from_npm("json_server", JSON_SERVER)),
    ]
    for server, install in ways:
        if not installed(server):
            install()
    missing = [server for server in PROGRAMS if not installed(server)]
    for server in missing:
        outcome = "CI needs it" if in_ci() else "its tests will be left out"
        print(f"Could not install {server}, and {outcome}. To have it, {BY_HAND[server]}.")
    return 1 if missing and in_ci() else 0


if __name__ == "__main__":
    sys.exit(main())
