import pytest

from loadbook.errors import LoadbookError
from loadbook.spec.files import find_project, read_site
from loadbook.spec.problems import Origin, SpecError


@pytest.mark.parametrize(
    "typed", ["NO", "010", "1.10", "2024-03-04", "1e3", "0x1F", "on", "12:30", "1_000", "True"]
)
def test_scalars_stay_as_typed(files, typed):
    files.loads(f"{typed}: {{table: {typed}, target_table: t, only: {{{typed}: {typed}}}}}")
    job = files.specs().jobs[typed]
    assert (job.table, job.only) == (typed, {typed: (typed,)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_usual_encoding_and_line_ending(files, encoding, newline):
    text = "# €\nloads:\n\t\n\t# tabbed\n  a:\t{table: Århus}\n".replace("\n", newline)
    checked = files.write("jobs/a.yaml", text.encode(encoding)).check()
    assert checked.specs.jobs["a"].table == "Århus"
    assert checked.origins == {"a": Origin("jobs/a.yaml", 5)}


def test_anchors_and_merge_keys(files):
    text = """\
        %YAML 1.2
        ---
        x-first: &first {pattern: snapshot_merge, keys: id, retries: 1}
        x-second: &second {retries: 5, owner: sales}
        loads:
          a: &a {table: A, keys: code, <<: [*first, *second]}
          b: *a
        ---
        """
    jobs = files.write("jobs/a.yaml", text).specs().jobs
    for job in jobs["a"], jobs["b"]:
        assert (job.keys, job.retries, job.owner) == (("code",), 1, "sales")


LAUGHS = "x-0: &a0 [x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 15)
)
CHAIN = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
UNREADABLE = {
    "tab": ("loads:\n\ta: {table: A}\n", 2, "has a tab"),
    "no-break space": ("loads:\n\xa0\xa0a: {table: A}\n", 2, "no-break"),
    "no-break after key": ("loads:\n  a:\n    table:\xa0A\n", 3, "no-break"),
    "open bracket": ("loads:\n  a: {table: A\n  b: {table: B}\n", 2, "Close each"),
    "open quote": ("loads:\n  a:\n    table: 'A\n  b: {table: B}\n", 3, "Close each"),
    "backslash": ('loads:\n  a: {table: "C:\\Users"}\n', 2, "single quotes"),
    "indentation": ("loads:\n  a:\n    table: A\n   keys: id\n", 4, "indentation"),
    "control": ("loads:\n  a: {table: A\x07}\n", 2, "control character"),
    "own alias": ("loads: &x {a: *x}\n", 1, "anchor"),
    "two documents": ("loads: {}\n---\nloads: {}\n", 3, "second document"),
    "list": ("- a\n", 1, "must be a mapping"),
    "list of loads": ("loads:\n  - name: a\n", 1, "no dashes"),
    "no loads": ("a: {table: A}\n", 1, "under `loads:`"),
    "misplaced": ("connections: {}\n", 1, "top of loadbook.yaml"),
    "tag": ("loads:\n  a: {table: !env A}\n", 2, "YAML tag"),
    "repeated key": ("loads:\n  a:\n    table: A\n    table: B\n", 4, "also on line 3"),
    "repeated job": ("loads:\n  a: {table: A}\n  a: {table: B}\n", 3, "also on line 2"),
    "deep": ("loads: " + "[" * 100_000, 1, "levels deep"),
    "deep by alias": (CHAIN, 20, "levels deep"),
    "wide by alias": (LAUGHS, 7, "Aliases expand"),
    "binary": ("PK\x03\x04\x00\x00", 1, "Save it as UTF-8"),
    "huge": ("#" * 17_000_000, 1, "over 16 MB"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_bad_yaml_is_one_problem_on_its_line(files, case):
    text, line, words = UNREADABLE[case]
    problem = files.write("jobs/a.yaml", text.encode()).problem()
    assert (problem.file, problem.line) == ("jobs/a.yaml", line)
    assert words in problem.message


def test_which_files_are_read(files):
    files.top("loads: {a: {table: A}}\n").write("jobs/empty.yaml", "# nothing yet\n")
    files.write("jobs/deep/er/b.YML", "loads: {b: {table: B}}")
    files.write("jobs/c.csv", "name,table\nc,C").write("jobs/d.xlsx", b"PK").write("jobs/e.csv", "")
    for ignored in ("jobs/.hidden/x.yaml", "jobs/~$c.csv", "jobs/notes.md"):
        files.write(ignored, "[")
    (files.folder / "jobs/loop").symlink_to(files.folder / "jobs")
    checked = files.check()
    assert set(checked.specs.jobs) == {"a", "b", "c"}
    assert [warning.file for warning in checked.warnings] == ["jobs/d.xlsx", "jobs/e.csv"]


def test_the_nearest_project_is_found(files, tmp_path):
    assert find_project(files.loads().folder / "jobs") == files.folder
    with pytest.raises(LoadbookError, match="loadbook init"):
        find_project(tmp_path)
    with pytest.raises(LoadbookError, match="no folder"):
        find_project(files.folder / "mistyped")


def test_the_site_is_readable_while_a_job_is_broken(files):
    site = read_site(files.loads("a: {tabel: A}").folder, None)
    assert (site.name, site.environment, site.protected) == ("music", "dev", False)
    assert (site.control.type, site.control.path) == ("sqlite", ".loadbook/control.db")


@pytest.mark.parametrize(
    "top",
    [
        "contrl: {path: x}",
        "control: [x]",
        "control: {type: mysql}",
        "secrets: files",
        "[",
        "environments: {dev: {protected: sure}}",
        "environments: {dev: {protect: true}}",
    ],
)
def test_a_doubtful_site_raises_every_problem(files, top):
    with pytest.raises(SpecError) as raised:
        read_site(files.top(top).loads("a: {tabel: A}").folder, None)
    assert [one.file for one in raised.value.problems] == ["loadbook.yaml", "jobs/a.yaml"]
