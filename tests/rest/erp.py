"""An API with every fault at once, whose rows change while they are read."""

import random
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import urlencode

from tests.rest.server import Reply

PAGINGS = [
    {"type": "offset", "total": "total"},
    {"type": "page", "total": "total", "size_param": "per_page"},
    {"type": "offset"},  # with hasMore
    {"type": "cursor", "next": "next"},
    {"type": "link", "total": "total"},
]
LONGEST_PAGE = 20


def _now(days=0):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat(timespec="seconds")


@dataclass
class Resource:
    paging: dict
    unstable: bool  # sorted by a column with ties
    ignores_filter: bool
    rows: dict = field(default_factory=dict)

    def spec(self, path):
        return {
            "endpoint": {"path": path, "paging": self.paging | {"size": 100}, "since": "after"},
            "pattern": "incremental_by_watermark",
            "keys": ["id"],
            "watermark": ["updated", "created"],
            "deletes": "hard",
        }


class Erp:
    """Pages are capped, orders shift, filters are ignored or skip undated rows, tokens end early,
    and requests meet 429s, opaque 500s and cut bodies."""

    def __init__(self, endpoints, rows, seed=0):
        self.chance = random.Random(seed)
        self.changes_in_mid_read = 0.0  # the chance, for each request
        self.faults = dict.fromkeys(("429", "500", "cut", "401"), 0)
        self._lock = threading.Lock()
        self._ids = count(1)
        self._tokens = {}  # each with the uses that it has left
        self.resources = {
            f"e{n:02}": Resource(PAGINGS[n % 5], unstable=n % 3 == 0, ignores_filter=n % 4 == 1)
            for n in range(endpoints)
        }
        for resource in self.resources.values():
            for age in range(rows, 0, -1):
                self._insert(resource, days=age)

    def change(self, resource):
        with self._lock:
            key, what = self.chance.choice(list(resource.rows)), self.chance.random()
            if what < 0.25:
                del resource.rows[key]
            elif what < 0.55:
                self._insert(resource)
            else:
                resource.rows[key] = resource.rows[key] | {"updated": _now(), "n": next(self._ids)}

    def __call__(self, request):
        time.sleep(0.002)  # so that requests overlap
        with self._lock:
            if (reply := self._sign_in(request) or self._fault()) is not None:
                return reply
            resource = self.resources[request.path[1:]]
            page = self._page(resource, request)
            changes = self.chance.random() < self.changes_in_mid_read
        if changes:
            self.change(resource)
        return page

    def _insert(self, resource, days=0):
        key = next(self._ids)
        updated = _now(days) if self.chance.random() < 0.5 else None
        facts = {"n": key * 10**15, "owner": {"name": f"n{key}"}, "tags": [key]}
        resource.rows[key] = {"id": key, "created": _now(days), "updated": updated, **facts}

    def _sign_in(self, request):
        if request.path == "/token":
            token = f"token-{next(self._ids)}"
            self._tokens[f"Bearer {token}"] = 60
            return {"access_token": token, "expires_in": 3600}
        token = request.headers["Authorization"]
        self._tokens[token] -= 1
        if self._tokens[token] >= 0:
            return None
        self.faults["401"] += 1
        return Reply(status=401)

    def _fault(self):
        roll = self.chance.random()
        for limit, name, reply in (
            (0.002, "429", Reply(status=429, headers={"Retry-After": "1"})),
            (0.01, "429", Reply(status=429)),
            (0.03, "500", Reply(b"", 500)),
            (0.04, "cut", Reply(b'{"items": [{"id": 1')),
        ):
            if roll < limit:
                self.faults[name] += 1
                return reply
        return None

    def _page(self, resource, request):
        kind, rows = resource.paging["type"], list(resource.rows.values())
        if (after := request.query.get("after")) and not resource.ignores_filter:
            rows = [row for row in rows if (row["updated"] or "") > after]
        size = min(request.number("per_page" if kind == "page" else "limit", 100), LONGEST_PAGE)
        if kind == "cursor":
            items = [row for row in rows if row["id"] > request.number("cursor")][:size]
            return {"items": items, "next": str(items[-1]["id"]) if len(items) == size else None}
        if resource.unstable:
            ranks = {
                row["id"]: (place // 6, self.chance.random()) for place, row in enumerate(rows)
            }
            rows.sort(key=lambda row: ranks[row["id"]])
        start = (request.number("page") - 1) * size if kind == "page" else request.number("offset")
        page, more = {"items": rows[start : start + size]}, start + size < len(rows)
        if kind == "link" and more:
            page["next"] = f"{request.path}?{urlencode(request.query | {'offset': start + size})}"
        return page | ({"total": len(rows)} if "total" in resource.paging else {"hasMore": more})
