"""Keep a receipt in a Delta commit, and find it again.

The commit's metadata holds the receipt. Log clean-up erases that, so the commit also sets an
application transaction, which survives, and whose number names a copy under `_loadbook/`."""

import json
import secrets
from dataclasses import dataclass, replace

from deltalake import CommitProperties, DeltaTable, Transaction

from loadbook.errors import LoadbookError
from loadbook.model.receipt import Receipt
from loadbook.targets.delta.log import ATTEMPT_KEY, METADATA_KEY, Commit, commits_back, read_commit
from loadbook.targets.delta.storage import Lake

APPLICATION = "loadbook"  # one for every commit: commits under different ids do not fence
_RANDOM_BITS = 24  # rivals share a sequence number, and must not share a copy
_LONGEST_IN_LOG = 1 << 18  # a list of very many files is kept only in the copy
KEEPS_ROWS = frozenset(
    {
        *("OPTIMIZE", "REORG", "VACUUM START", "VACUUM END", "COMPUTE STATS", "CLUSTER BY"),
        *("SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "UPGRADE PROTOCOL", "ADD FEATURE"),
        *("ADD COLUMN", "ADD COLUMNS", "ADD CONSTRAINT", "DROP CONSTRAINT"),
        *("UPDATE FIELD METADATA", "UPDATE TABLE METADATA"),
        *("CHANGE COLUMN", "DROP FEATURE"),  # Spark logs a column's new comment as the first
    }
)


@dataclass(frozen=True)
class Receipts:
    lake: Lake
    folder: str

    def read(self, handle: DeltaTable, newest: Commit | None) -> Receipt | None:
        """`newest` is the commit of the handle's version, if the log still has it."""
        doubt = None
        oldest = handle.version() + 1
        for commit in commits_back(self.lake, self.folder, newest):
            if commit.info.get(METADATA_KEY):
                return _doubted(Receipt.from_json(commit.info[METADATA_KEY]), doubt)
            oldest = commit.version
            if METADATA_KEY in commit.info:  # ours, with a receipt too long for the log
                break
            doubt = doubt or _doubt_from(commit)
        number = handle.transaction_version(APPLICATION)
        if number is None:
            return None
        copy = self.lake.read(self._copy(number))
        if copy is None:
            raise LoadbookError(
                f"The table's receipt is gone from both its log and {self._copy(number)}. Put "
                "that file back, or drop the table so that it is loaded afresh."
            )
        stored = json.loads(copy)
        if stored["version"] + 1 < oldest:
            doubt = doubt or "the log no longer tells what was done to it since the last load"
        return _doubted(Receipt.from_json(stored["receipt"]), doubt)

    def prepare(self, receipt: Receipt, version: int, attempt: str) -> tuple[int, CommitProperties]:
        """Write the copy. Gives the transaction's number, and what the commit must carry."""
        number = receipt.sequence << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
        text = receipt.to_json()
        self.lake.write(
            self._copy(number), json.dumps({"version": version, "receipt": text}).encode()
        )
        return number, CommitProperties(
            custom_metadata={
                METADATA_KEY: text if len(text) <= _LONGEST_IN_LOG else "",
                ATTEMPT_KEY: attempt,
            },
            app_transactions=[Transaction(APPLICATION, number)],
            max_commit_retries=0,  # a retry would carry a stalled writer past its rival
        )

    def won(self, version: int, number: int) -> bool | None:
        """Whether that version is the commit with this number. None if nobody has made it."""
        commit = read_commit(self.lake, self.folder, version)
        if commit is None:
            return None
        return any(action["version"] == number for action in commit.actions("txn"))

    def is_in_log(self, receipt: Receipt | None) -> bool:
        """If not, a rollback will need its copy."""
        return receipt is None or len(receipt.to_json()) <= _LONGEST_IN_LOG

    def forget(self, number: int) -> None:
        self.lake.delete(self._copy(number))

    def _copy(self, number: int) -> str:
        return f"{self.folder}/_loadbook/{number}.json"


def _doubt_from(commit: Commit) -> str | None:
    operation = commit.info.get("operation", "an unnamed operation")
    if operation in KEEPS_ROWS:
        return None
    return f"something else ran {operation} on it (table version {commit.version})"


def _doubted(receipt: Receipt, doubt: str | None) -> Receipt:
    return replace(receipt, doubt=doubt) if doubt else receipt
