"""How loadbook and dlt are installed and called."""

import compileall
import subprocess
import sys

import yaml

from bench import Failed
from bench.lab import HERE
from tests.servers.programs import TOOLS

ROOT = HERE.parent
_KEYED = {"keys": ["id"]}
_STAMPED = {"keys": ["id"], "watermark": "updated_at"}
PATTERNS = {
    "full_reload": {},
    "append": {},
    "incremental_by_watermark": _STAMPED,
    "snapshot_merge": _KEYED,
    "scd2_merge": _KEYED,
}


class Loadbook:
    current_versions = "_lb_current"

    def __init__(self, environment=None):
        """By default in a user's environment: pyarrow would import the developers' numpy."""
        pins, project = ROOT / "requirements-dev.txt", ROOT / "pyproject.toml"
        wanted = ["-c", pins, "-e", f"{ROOT}[postgres,mysql,s3]"]
        environment = environment or _built("loadbook", wanted, pins, project)
        self.program, self.version = _installed("loadbook", environment)
        # As pip does for a package that is not installed in place.
        compileall.compile_dir(ROOT / "src", quiet=2)

    def command(self, source, target, pattern, day, **fields):
        project = {
            "name": "bench",
            "connections": {"origin": source.connection, "out": target.connection},
            "defaults": {"source": "origin", "target": "out", "pattern": pattern}
            | PATTERNS.get(pattern, _KEYED)
            | fields,
            "loads": {
                name: reads | ({"target_table": target.prefix + name} if target.prefix else {})
                for name, reads in source.loads.items()
            },
        }
        (target.folder / "loadbook.yaml").write_text(yaml.safe_dump(project))
        return [self.program, "run", "--date", f"2025-01-{day:02}"]


class Dlt:
    current_versions = "_dlt_valid_to IS NULL"

    def __init__(self, environment=None):
        pins = HERE / "requirements-dlt.txt"
        environment = environment or _built("dlt", ["--no-deps", "-r", pins], pins)
        self.program, self.version = _installed("dlt", environment)
        self._python = self.program.with_name("python")

    def command(self, source, target, pattern, day, **_):
        command = [self._python, "-P", HERE / "peer_dlt.py", pattern, source.url, target.url]
        if source.url.startswith("postgres"):
            command += ["--schema", source.schema]
        if target.url.startswith("s3"):
            command += ["--endpoint", target.endpoint]
        return command + ["--serial"] * (day > 1 and len(source.loads) > 1)


def _installed(name, environment):
    program = environment.absolute() / "bin" / name
    if not program.exists():
        raise Failed(f"{program} does not exist. --{name} names an environment that has {name}.")
    ask = f"from importlib.metadata import version; print(version('{name}'))"
    return program, subprocess.check_output(
        [program.with_name("python"), "-c", ask]
    ).decode().strip()


def _built(name, wanted, *inputs):
    """An environment that is kept until one of the inputs changes."""
    folder, recipe = TOOLS / name, "".join(file.read_text() for file in inputs)
    built_from = folder / "built-from.txt"
    if not built_from.exists() or built_from.read_text() != recipe:
        print(f"Installing {name} into {folder}", file=sys.stderr)
        pip = [folder / "bin" / "python", "-m", "pip", "--disable-pip-version-check"]
        try:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([*pip, "install", "--quiet", "--prefer-binary", *wanted], check=True)
        except subprocess.CalledProcessError:
            raise Failed(f"{name} could not be installed. Name an environment: --{name}.") from None
        built_from.write_text(recipe)
    return folder
