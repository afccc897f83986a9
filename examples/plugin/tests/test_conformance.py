import pyarrow as pa

from loadbook.plugins.testing import check_pattern, check_source


def test_arrow_folder(tmp_path):
    def put(table, rows):
        with pa.ipc.new_file(tmp_path / f"{table}.arrow", rows.schema) as file:
            file.write_table(rows, max_chunksize=2)

    check_source(tmp_path, {"type": "arrow_folder", "path": "."}, put)


def test_keep_deleted(tmp_path):
    rows = check_pattern(tmp_path, "keep_deleted", keys=["id"], watermark="version")
    assert [(row["name"], row["live"]) for row in rows] == [
        ("kept", True),
        ("changed", True),
        ("deleted", False),
        ("added", True),
    ]
