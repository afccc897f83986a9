"""A rig whose load can also be verified, repaired and asked about one record."""

from functools import partial

from loadbook.engine.verification.checking import VerifyOptions, verify_load
from loadbook.engine.verification.tracing import trace_load
from tests.patterns.rig import Rig

BY_WATERMARK = {"pattern": "incremental_by_watermark", "keys": ["id"], "watermark": "at"}


class Checked(Rig):
    def verify(self, **options):
        self.outcome, found = self.run(
            action=partial(verify_load, options=VerifyOptions(**options)), run=0
        )
        assert self.outcome.counts.adds_up
        return found

    def found(self, **options):
        """Missing, extra, changed, and how many of those a run will pick up."""
        found = self.verify(**options)
        assert (found.status == "differs") == bool(found.differences or found.unloadable)
        return found.missing, found.extra, found.changed, found.pending

    def trace(self, *key):
        with self.ports() as ports:
            return trace_load(self.load, ports, ("p", "dev"), key)

    def fill(self, rows=9, **facts):
        """Row N is stamped N0."""
        self.sql(f"""
            CREATE TABLE t (id INTEGER, v TEXT, at INTEGER);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
            INSERT INTO t SELECT i, 'v' || i, i * 10 FROM n;
        """)
        self.spec(**facts)
        self.run()

    def drop_files(self, **files):
        self.source = {"type": "files", "path": "in"}
        self.facts = {name: fact for name, fact in self.facts.items() if name != "table"}
        self.spec(files="*.csv")
        (self.folder / "in").mkdir(exist_ok=True)
        for name, text in files.items():
            path = self.folder / "in" / f"{name}.csv"
            path.unlink() if text is None else path.write_text(text)
