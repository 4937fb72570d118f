"""Holds the Lua to ledger/schema/: no field that is not declared, and no wrong type."""

from functools import lru_cache

import msgspec

from celery_allot.ledger.schema import (
    history,
    hosts,
    labels,
    lines,
    meta,
    operating,
    repair,
    sending,
    tasks,
    working,
)
from celery_allot.ledger.schema.base import Record, unpack
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.transitions import delivered

HASHES = {
    "tasks": tasks.Task,
    "forming": tasks.Forming,
    "lines": lines.Line,
    "usage": lines.Usage,
    "labels": labels.Label,
    "hosts": hosts.Host,
    "workers": hosts.Worker,
    "profiles": hosts.Profile,
}
LISTS = {"history": history.HistoryEntry, "wakes": lines.Wake}
REPLIES = {
    **dict.fromkeys(("submit", "refusal", "reserve"), sending.Verdict),
    **dict.fromkeys(("join", "report"), working.Identity),
    **dict.fromkeys(("purge", "discard"), operating.Purged),
    **dict.fromkeys(("abandon", "deregister", "note_server", "refile"), Record),
    **dict.fromkeys(("set_limit", "share", "unreserve", "flush"), Record),
    "follow_up": sending.FollowedUp,
    "read_labels": operating.LabelStates,
    "pause": operating.Paused,
    "audit": repair.AuditReply,
    "drain": operating.Drained,
    "rendezvous": working.Gathering,
    "renew": sending.Renewed,
    "read_stamps": operating.Stamped,
    "revoke": operating.Revoked,
    "revoke_found": operating.RevokedFound,
}
# Every commit compares the records that the library keeps decoded with the bytes in Redis.
CHECK_REMEMBERED = (
    "store/store",
    """
local tables, make, commit = {}, store.table, store.commit
function store.table(...)
  local get, put, drop, own = make(...)
  tables[#tables + 1] = own
  return get, put, drop, own
end
function store.commit(...)
  local reply, stored = commit(...), records.decode('', '', call('HGET', keys[1], 'state'))
  assert(records.are_equal(records.with(meta, 'seq', nil), stored),
    'a remembered record is not the stored one: meta')
  for _, own in ipairs(tables) do
    for id, record in pairs(own.cache) do
      local raw = call('HGET', prefix .. own.name, id)
      assert(raw == own.raws[id] and records.are_equal(record, raw and records.decode('', id, raw)),
        'a remembered record is not the stored one: ' .. own.name .. ' ' .. id)
    end
  end
  for uid, slot in pairs(tasks.notes()) do
    assert(slots.record(slot) == call('HGET', named.tasks, uid),
      'a remembered record is no slot: ' .. uid)
  end
  for raw, constant in pairs(constants) do
    assert(records.are_equal(constant, unpack_one(raw)), 'a remembered constant has changed')
  end
  return reply
end
""",
)


def check_stored(books):
    keys = books.keys
    for name, kind in HASHES.items():
        for packed in keys.get(name, {}).values():
            _check(packed, kind)
    for name, kind in LISTS.items():
        for packed in keys.get(name, ()):
            _check(packed, kind)
    for host, packed in keys.get("quotas", {}).items():
        _check(packed, hosts.Quotas if host else list[hosts.PatternQuota])
    for packed in books.under("use:").values():
        _check(packed, lines.Level)
    if "meta" in keys:
        _check(keys["meta"]["state"], meta.Meta)


def check_reply(transition, reply):
    if transition != "sync":
        return _check(reply, REPLIES[transition])
    _check(reply[0], working.Synced)
    for packed, _ in delivered(reply[1:]):
        _check(packed, tasks.Task)


@lru_cache(2000)
def _check(packed, kind):
    stored = unpack(packed) or {}
    try:
        _check_fields(stored, msgspec.convert(stored, kind))
    except msgspec.ValidationError as error:
        raise AssertionError(f"a wrong type in {kind}: {error}") from None


def _check_fields(stored, decoded):
    if isinstance(decoded, Record):
        unknown = stored.keys() - decoded.__struct_encode_fields__
        if isinstance(decoded, history.HistoryEntry):
            # That of a slot's call is its record and its release, as they were.
            unknown -= {*tasks.Task.__struct_fields__, *working.Release.__struct_fields__}
        assert not unknown, f"an unknown field in {type(decoded).__name__}: {unknown}"
        for field in stored.keys() & decoded.__struct_fields__:
            _check_fields(stored[field], getattr(decoded, field))
        if isinstance(decoded, tasks.Task) and decoded.shape:
            _check(decoded.shape, Shape)
    elif isinstance(stored, dict):
        for key, value in stored.items():
            _check_fields(value, decoded[key])
    elif isinstance(stored, list):
        for pair in zip(stored, decoded, strict=True):
            _check_fields(*pair)
