from portable.storage_faults import storage_under_faults


def test_indexed_db_outlasts_a_dropped_connection_failed_writes_and_an_upgrade(chromium):
    seen = chromium.run(storage_under_faults)
    assert seen["dropped"] == "done"
    assert "DataCloneError" in seen["refused"]
    assert "storage is full" in seen["full"]
    assert "newer Tunetab" in seen["outdated"]
    assert seen["keys"] == [["kept"], []]
