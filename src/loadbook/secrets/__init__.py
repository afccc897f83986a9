"""Turn the names of secrets into values, and keep those values out of every message."""

from pathlib import Path

from loadbook.model.access import Secrets
from loadbook.secrets.keeper import Keeper
from loadbook.secrets.mounted import Mounted
from loadbook.secrets.variables import Variables
from loadbook.spec.stores import FilesStore, SecretStore


def open_secrets(store: SecretStore, folder: Path) -> Secrets:
    """Nothing is read until a secret is asked for."""
    if store.type == "env":
        variables = Variables(folder)
        return Keeper(variables, variables.write)
    if isinstance(store, FilesStore):
        files = Mounted(folder / Path(store.path).expanduser())
        return Keeper(files, files.write)
    if store.type == "airflow":
        from loadbook.secrets.lent import OutsideAirflow

        return Keeper(OutsideAirflow(folder))
    from loadbook.secrets.served import ServedKeeper

    return ServedKeeper(store, folder)
