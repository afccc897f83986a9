"""Turn the names of secrets into values, and keep those values out of every message."""

from pathlib import Path

from loadbook.model.access import Secrets
from loadbook.secrets.keeper import Keeper
from loadbook.secrets.variables import Variables
from loadbook.spec.project import SecretStore

_STORES = {"env": Variables}


def open_secrets(store: SecretStore, folder: Path) -> Secrets:
    """Nothing is read until a secret is asked for."""
    return Keeper(_STORES[store.type](folder))
