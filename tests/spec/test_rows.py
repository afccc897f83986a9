from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from loadbook.errors import LoadbookError
from loadbook.spec.problems import Origin

PLAIN = 'name,table,target_table,keys,enabled\na,Århus,t,"id,no",false\n'
SAVED = {
    "plain": PLAIN.encode(),
    "bom and crlf": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cp1252": PLAIN.encode("cp1252"),
    "unicode text": "name\ttable\ttarget_table\tkeys\tenabled\na\tÅrhus\tt\tid,no\t0".encode(
        "utf-16"
    ),
    "semicolons": "sep=;\nName;TABLE;Target Table;Keys;Enabled\na;Århus;t;id, no;FALSCH\n".encode(),
    "title and gaps": (
        "Our loads,,,\n,,,\n,name,table,TargetTable,keys,enabled,,\n\n,,,\n"
        ',a , Århus,t, "id,no" ,No,,\n# b,B\n'
    ).encode(),
    "all quoted": (
        '"name","table","target_table","keys","enabled","owner"\n'
        '"a","Århus","t","[""id"", ""no""]","FALSE",NULL'
    ).encode(),
}


@pytest.mark.parametrize("case", SAVED)
def test_a_csv_means_the_same_however_it_was_saved(files, case):
    expected = files.loads(
        "a: {table: Århus, target_table: t, keys: [id, no], enabled: no}"
    ).specs()
    assert files.loads().write("jobs/b.csv", SAVED[case]).specs() == expected


def test_nested_cells_are_json_and_empty_cells_take_defaults(files):
    files.top("defaults: {retries: 7}\n").write(
        "jobs/a.csv",
        "name;table;retries;only;mask;expect;description\n"
        'a;A;;{"v": [1.10, null]};x,y;"{""max_shrink"": 0.2}";"say ""hi"" ;\ntwice"\n'
        "b;B;0\n",
    )
    checked = files.check()
    a, b = checked.specs.jobs.values()
    assert (a.retries, b.retries) == (7, 0)
    assert (a.only, a.mask) == ({"v": ("1.10", None)}, {"x": "hash", "y": "hash"})
    assert (a.expect.max_shrink, a.description) == (0.2, 'say "hi" ;\ntwice')
    assert checked.origins["b"] == Origin("jobs/a.csv", 4)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("name,tabel\na,A\nb,B\n", 1, "'table'"),
        ("nmae,table\na,A\n", 1, "`name`"),
        ("name,table,Table\na,A,B\n", 1, "repeated"),
        ("name,table,custom_sql\na,A,select 1\n", 1, "task"),
        ("name,table\na,A\n\n,B\n", 4, "no `name`"),
        ("name,table\na,A\na,B\n", 3, "jobs/a.csv:2"),
        ("name,keys,table\na,id,no,A\n", 2, "in quotes"),
        ('name,table\na,"A\nb,B\n', 2, "Close each quoted cell"),
        ('name,table,cast\na,A,{"x": \n', 2, "JSON"),
        ('name;table;cast\na;A;{"x": "int", "x": "date"}\n', 2, "each key once"),
        ("name,table,pattern,watermark,start_at\na,A,append,w,03/04/2024\n", 2, "YYYY-MM-DD"),
    ],
)
def test_a_bad_csv_is_one_problem_on_its_line(files, text, line, words):
    problem = files.write("jobs/a.csv", text).problem()
    assert problem.line == line
    assert words in problem.message


JOB_TABLE = "job_tables: [{connection: shop, table: etl.loads}]\n"


def test_rows_of_a_job_table(files):
    row = {
        "NAME": "a   ",
        "Table": "A",
        "ENABLED": 0,
        "stage": Decimal("2.0"),
        "pattern": "append",
        "Watermark": ["changed", "made"],
        "lookback": timedelta(hours=2),
        "start_at": datetime(2024, 3, 4),
        "cast": {"x": "text"},
        "retries": None,
    }

    def read_table(name, connection, table):
        assert (name, connection.path, table) == ("shop", "shop.sqlite", "etl.loads")
        return [row]

    from_table = files.top(JOB_TABLE).check(read_table=read_table)
    assert from_table.origins == {"a": Origin("shop:etl.loads", 1)}
    files.top("").loads(
        "a: {table: A, enabled: false, stage: 2, pattern: append, watermark: [changed, made],",
        "    lookback: 2h, start_at: '2024-03-04T00:00:00', cast: {x: string}}",
    )
    assert from_table.specs == files.specs()


def test_a_job_table_that_cannot_be_read_is_the_only_problem(files):
    def read_table(*_):
        raise LoadbookError("No such table.")

    files.top(JOB_TABLE).loads("a: {table: A, depends_on: from_the_table}")
    problem = files.problem(read_table=read_table)
    assert (problem.line, problem.message[-14:]) == (5, "No such table.")
    assert "was not read" in files.check().warnings[0].message


def test_a_bad_row_of_a_job_table_is_named(files):
    rows = [{"name": "a", "table": "A"}, {"name": "b", "table": None}]
    problem = files.top(JOB_TABLE).problem(read_table=lambda *_: rows)
    assert (problem.file, problem.line, problem.job) == ("shop:etl.loads", 2, "b")


@pytest.mark.parametrize(
    ("interval", "seconds"), [("00:01:30", 90), ("1 day 02:00:00", 93_600), ("3 days", 259_200)]
)
def test_a_job_table_may_keep_a_duration_as_an_interval(files, interval, seconds):
    rows = [{"name": "a", "table": "A", "timeout": interval}]
    specs = files.top(JOB_TABLE).check(read_table=lambda *_: rows).specs
    assert specs.jobs["a"].timeout == timedelta(seconds=seconds)
