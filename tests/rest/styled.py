"""Imitations of Oracle ADF REST and OData. SQLite evaluates their filters and sort orders."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.rest.server import Reply

_TIME = r"\d{4}-\d\d-\d\dT[\d:]+(?:Z|[+-]\d\d:\d\d)"


def _in_utc(value):
    is_time = isinstance(value, str) and re.fullmatch(_TIME, value)
    return datetime.fromisoformat(value).astimezone(UTC).isoformat() if is_time else value


def chosen(rows, columns, where, order):
    """Raises sqlite3.Error for a filter that does not parse, or a column that is not there."""
    where = re.sub(_TIME, lambda found: _in_utc(found[0]), where or "1")
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE t ({', '.join(columns)})")
        values = [[_in_utc(row.get(name)) for name in columns] for row in rows]
        db.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", values)
        found = db.execute(f"SELECT rowid FROM t WHERE {where} ORDER BY {order or 'random()'}")
        return [rows[number - 1] for (number,) in found]


@dataclass
class Resource:
    columns: list
    keys: list
    finders: dict = field(default_factory=dict)  # name: (variable, condition with {} for its value)
    rows: list = field(default_factory=list)
    unqueryable: tuple = ()

    def described(self):
        finders = {"PrimaryKey": self.keys} | {n: [one[0]] for n, one in self.finders.items()}
        return {
            "attributes": [
                {"name": name, "type": "string", "queryable": name not in self.unqueryable}
                for name in self.columns
            ],
            "collection": {
                "finders": [
                    {"name": name, "attributes": [{"name": one} for one in variables]}
                    for name, variables in finders.items()
                ]
            },
        }


@dataclass
class Adf:
    resources: dict  # by path
    cap: int = 3

    def __call__(self, request):
        if request.path.endswith("/describe"):
            under = request.path.removesuffix("/describe")
            found = {p: one for p, one in self.resources.items() if f"{p}/".startswith(f"{under}/")}
            named = {path.rpartition("/")[2]: one.described() for path, one in found.items()}
            return {"Resources": named} if named else Reply(status=404)
        if request.path not in self.resources:
            return Reply(status=404)
        try:
            return self._page(self.resources[request.path], request)
        except (KeyError, sqlite3.Error) as error:
            return Reply({"title": "Bad Request", "o:errorDetails": [{"detail": str(error)}]}, 400)

    def _page(self, resource, request):
        query = request.query
        assert request.headers["REST-Framework-Version"] == "4"
        conditions = [query["q"]] if "q" in query else []
        if "finder" in query:
            name, variable, value = re.split("[;=]", query["finder"])
            conditions.append(dict([resource.finders[name]])[variable].format(value))
        where = " AND ".join(f"({condition})" for condition in conditions)
        order = query.get("orderBy", "").replace(":", " ")
        rows = chosen(resource.rows, resource.columns, where, order)
        start, size = request.number("offset"), min(request.number("limit", 25), self.cap)
        fields = query["fields"].split(",") if "fields" in query else resource.columns
        items = [{name: row.get(name) for name in fields} for row in rows[start : start + size]]
        return {
            "items": [item | {"@context": {"key": "x"}} for item in items],
            "totalResults": len(rows) + 2,  # only an estimate
            "count": len(items),
            "hasMore": start + size < len(rows),
        }


METADATA = b"""<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
<Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="Shop">
<EntityType Name="Base"><Key><PropertyRef Name="Id"/></Key><Property Name="Id" Type="Edm.Int32"/>
</EntityType>
<EntityType Name="Order" BaseType="Shop.Base"><Property Name="Status" Type="Edm.String"/>
<Property Name="ModifiedAt" Type="Edm.DateTimeOffset"/></EntityType>
<EntityContainer Name="All"><EntitySet Name="Orders" EntityType="Shop.Order"/></EntityContainer>
</Schema></edmx:DataServices></edmx:Edmx>"""


def odata(rows, request):
    if request.path == "/$metadata":
        return METADATA
    where = request.query.get("$filter", "")
    assert not re.search(f"'{_TIME}", where), "a time is not quoted in OData"
    where = re.sub(f"({_TIME})", r"'\1'", where)
    for word, sign in {" eq null": " is null", " ge ": ">=", " lt ": "<", " eq ": "="}.items():
        where = where.replace(word, sign)
    found = chosen(rows, ["Id", "Status", "ModifiedAt"], where, request.query.get("$orderby"))
    start = request.number("$skiptoken") + request.number("$skip")
    page = {"value": [row | {"@odata.etag": request.at} for row in found[start : start + 2]]}
    if request.query.get("$count") == "true":
        page["@odata.count"] = len(found)
    if start + 2 < len(found) and "$top" not in request.query:
        page["@odata.nextLink"] = f"{request.target.split('&$skiptoken')[0]}&$skiptoken={start + 2}"
    if request.headers.get("OData-MaxVersion") != "4.0":  # then a service may answer in 4.01
        return {name.replace("@odata.", "@"): value for name, value in page.items()}
    return page
