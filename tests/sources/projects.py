"""A whole project around a harness's database, for what only a real load can show."""

import json

from deltalake import DeltaTable

from loadbook import Project


class Lake:
    def __init__(self, db, loads, **connections):
        self.folder = db.folder
        self.runs = 0
        spec = {
            "name": "test",
            "connections": {
                "shop": db.connection,
                "lake": {"type": "delta", "path": "lake"},
                **connections,
            },
            "defaults": {"source": "shop", "target": "lake"},
            "loads": loads,
        }
        (self.folder / "loadbook.yaml").write_text(json.dumps(spec))

    def run(self):
        """Run for a new date, and give each job's attempt."""
        self.runs += 1
        project = Project.open(self.folder)
        project.run(date=f"2030-01-{self.runs:02}")
        return {attempt.job: attempt for attempt in project.log()}

    def rows(self, table, *columns):
        found = DeltaTable(self.folder / "lake" / table).to_pyarrow_table(engine="datafusion")
        found = found.select(columns)
        return sorted(zip(*found.to_pydict().values(), strict=True), key=lambda row: row[0])
