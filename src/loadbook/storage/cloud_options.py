"""The settings with which both storage clients, deltalake's and ours, reach a bucket."""

import os
from urllib.parse import urlsplit

from loadbook.errors import LoadbookError
from loadbook.model.access import Secrets
from loadbook.spec.lakes import (
    Bucket,
    KeyAuth,
    LakeLocation,
    ManagedIdentityAuth,
    SasAuth,
    ServicePrincipalAuth,
)
from loadbook.spec.values import Secret

Options = dict[str, str | Secret | None]

_ACCOUNT_KEYS = (
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_MASTER_KEY",
)
_TOKEN = "AZURE_STORAGE_TOKEN"
_CLIENT_SECRETS = ("AZURE_CLIENT_SECRET", "AZURE_STORAGE_CLIENT_SECRET")
_SIGNATURES = ("AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN")
# The clients take the first credential that they find, and deltalake cannot be told otherwise.
_OUTRANKED_BY = {
    "key": (_TOKEN,),
    "service_principal": (_TOKEN, *_ACCOUNT_KEYS),
    "sas": (_TOKEN, *_ACCOUNT_KEYS, *_CLIENT_SECRETS),
    "managed_identity": (_TOKEN, *_ACCOUNT_KEYS, *_CLIENT_SECRETS, *_SIGNATURES),
}


def store_options(location: LakeLocation, bucket: Bucket, secrets: Secrets) -> dict[str, str]:
    given = _s3(location, secrets) if bucket.cloud == "s3" else _azure(location, bucket)
    return {key: secrets.reveal(value) for key, value in given.items() if value is not None}


def in_public_azure(bucket: Bucket) -> bool:
    """The clients know these hosts, and must be given any other as an endpoint."""
    return (bucket.host or "").endswith((".core.windows.net", ".fabric.microsoft.com"))


def _s3(location: LakeLocation, secrets: Secrets) -> Options:
    region = location.region or ("us-east-1" if location.endpoint else None)
    options: Options = {"aws_endpoint_url": location.endpoint, "aws_region": region}
    if isinstance(location.auth, KeyAuth):
        # The clients fill in from the variables, and S3 refuses a key with another's token.
        stray = os.environ.get("AWS_SESSION_TOKEN") and not location.auth.session_token
        key_id = secrets.reveal(location.auth.key_id or "")
        if stray and os.environ.get("AWS_ACCESS_KEY_ID") != key_id:
            raise LoadbookError(
                f"The variable AWS_SESSION_TOKEN would be sent to {location.path} with the key in "
                "`auth`, to which it does not belong. Unset it, or give `session_token`."
            )
        options["aws_access_key_id"] = location.auth.key_id
        options["aws_secret_access_key"] = location.auth.key
        options["aws_session_token"] = location.auth.session_token
    return options


def _azure(location: LakeLocation, bucket: Bucket) -> Options:
    for variable in _OUTRANKED_BY[location.auth.type] if location.auth else ():
        if variable in os.environ:
            raise LoadbookError(
                f"The variable {variable} would be used for {location.path} in place of `auth`. "
                "Unset it, or keep that secret under another name."
            )
    endpoint = location.endpoint
    if endpoint is None and bucket.host and not in_public_azure(bucket):
        endpoint = f"https://{bucket.host.replace('.dfs.', '.blob.')}"
    options: Options = {
        "azure_storage_account_name": bucket.account,
        "azure_storage_endpoint": endpoint,
        "azure_use_fabric_endpoint": "true" if bucket.is_onelake else None,
    }
    if emulator := _emulator(location, bucket):
        # Azurite is listed wrongly unless the client knows that it is Azurite, and the client
        # then takes its address from this variable alone.
        os.environ["AZURITE_BLOB_STORAGE_URL"] = emulator
        options["azure_storage_use_emulator"] = "true"
    match auth := location.auth:
        case KeyAuth():
            options["azure_storage_account_key"] = auth.key
        case SasAuth():
            options["azure_storage_sas_key"] = auth.token
        case ServicePrincipalAuth():
            options["azure_tenant_id"] = auth.tenant_id
            options["azure_client_id"] = auth.client_id
            options["azure_client_secret"] = auth.client_secret
            options["azure_authority_host"] = auth.authority
        case ManagedIdentityAuth():
            options["azure_client_id"] = auth.client_id
            options["azure_msi_endpoint"] = auth.identity_endpoint
    return options


def _emulator(location: LakeLocation, bucket: Bucket) -> str | None:
    """Azure itself has the account in the host's name. Azurite has it in the path."""
    endpoint = location.endpoint
    if not endpoint or not isinstance(location.auth, KeyAuth | SasAuth | None):
        return None
    if (urlsplit(endpoint).hostname or "").startswith(f"{bucket.account}."):
        return None
    return endpoint.removesuffix(f"/{bucket.account}")
