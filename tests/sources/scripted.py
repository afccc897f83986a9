"""A stand-in session for databases that do not run here. It checks our SQL, not their answers."""

from contextlib import closing

import sqlglot

from loadbook.model.cancel import Cancel
from loadbook.model.source import Request
from tests.sources.harness import load_of


class Scripted:
    """Parses each statement, and answers by the first of the given words that it holds."""

    def __init__(self, language, answers):
        self.language, self.answers = language, answers

    def rows(self, sql):
        sqlglot.parse_one(sql, dialect=self.language)
        answer = next(answer for words, answer in self.answers.items() if words in sql)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self):
        pass

    def plan(self, source, table, *, fields=None, **asked):
        """The description and the reading, whose slices must parse too."""
        load = load_of(table, **(fields or {}))
        with closing(source):
            found = source.describe(load)
            request = Request(**{"columns": tuple(c.name for c in found.columns), **asked})
            with source.plan(load, found, request, Cancel()) as reading:
                for piece in reading.slices:
                    parsed = sqlglot.parse_one(piece.sql, dialect=self.language)
                    assert len(parsed.selects) == len(request.columns)
                return found, reading
