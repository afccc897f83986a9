def test_plan_says_that_known_files_are_not_read_again(drop):
    drop.put("a.csv", "id\n1\n")
    assert drop.preview().reads == "every row, as a first load"
    drop.run()
    assert drop.preview().reads == "the files that are new or have changed"
