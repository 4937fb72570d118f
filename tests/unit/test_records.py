import pytest

from celery_allot.ledger.schema.base import pack, unpack
from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Release, Synced


@pytest.mark.parametrize("error", ["plain", "not UTF-8: \udcff"])
def test_a_release_carries_any_text(error):
    release = Release(uid="u", token=2**52, outcome="failure", report=Report(error=error))

    assert unpack(release.encode())["report"] == {"error": error}
    assert Release.decode(release.encode()) == release


@pytest.mark.parametrize("fields", [[], {}, {"stops": []}])
def test_an_empty_table_of_lua_reads_as_the_default(fields):
    assert Synced.decode(pack(fields)) == Synced()


@pytest.mark.parametrize("size", [1, 2**14 - 9, 2**14 - 8, 2**20])
def test_a_record_that_is_cut_short_does_not_spoil_the_next(size):
    whole = pack({"a": "x" * size}) + pack({"b": 1})

    with pytest.raises(ValueError, match="cut short"):
        unpack(whole[:-1])
    assert unpack(whole) == {"a": "x" * size, "b": 1}
