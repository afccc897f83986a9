"""The control database: the catalog of published specs, and the ledger of runs."""
