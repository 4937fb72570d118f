"""Everything that the ledger stores, read in one step, and the rules that must hold within it."""

import io
import operator
import struct
from collections import Counter, defaultdict
from functools import lru_cache, reduce

import msgpack

from celery_allot.ledger.keys import Keys
from celery_allot.ledger.schema.base import raw
from celery_allot.model.amounts import UNIT
from celery_allot.model.labels import family
from tests.support.simulator import line_of

PREFIX = Keys("allot").prefix
_READ_ALL = """
local all = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
  local kind, value = redis.call('TYPE', key).ok, {}
  if kind == 'hash' or kind == 'zset' then
    local flat = kind == 'hash' and redis.call('HGETALL', key)
      or redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
    for i = 1, #flat, 2 do
      value[flat[i]] = kind == 'hash' and flat[i + 1] or tonumber(flat[i + 1])
    end
  elseif kind == 'set' then
    value = redis.call('SMEMBERS', key)
    table.sort(value)
  elseif kind == 'list' then
    value = redis.call('LRANGE', key, 0, -1)
  elseif string.find(key, ':use:', 1, true) then
    value = redis.call('GET', key)
  end
  all[key] = { value, redis.call('PTTL', key) >= 0 }
end
return cmsgpack.pack(all)
"""
_LASTING = (
    "meta",
    "labels",
    "declared",
    "hosts",
    "names",
    "quotas",
    "drained",
    "history",
    "counters",
)


@lru_cache(2000)
def unpack(packed):
    """As it is stored, with no schema between. An empty map reads as []."""
    packed = raw(packed) if isinstance(packed, str) else packed
    first, *layers = msgpack.Unpacker(io.BytesIO(packed), unicode_errors="surrogateescape")
    return reduce(operator.or_, layers, first)


def with_followers(hold):
    return [hold, *hold.get("followers", ())] if hold else []


class Books:
    def __init__(self, redis, now):
        self.now = now
        found = dict(unpack.__wrapped__(redis.eval(_READ_ALL, 0, PREFIX)))
        self.keys = {key.removeprefix(PREFIX): value for key, (value, _) in found.items()}
        self.expiring = {key.removeprefix(PREFIX) for key, (_, ttl) in found.items() if ttl}
        self.meta = unpack(self.keys["meta"]["state"]) if "meta" in self.keys else {}
        self.last_place = int(self.keys.get("meta", {}).get("seq", 0))
        self.tasks, self.lines = self.records("tasks"), self.records("lines")
        self.hosts, self.workers = self.records("hosts"), self.records("workers")
        self.usage = self.records("usage")
        self.leases = {uid: task for uid, task in self.tasks.items() if "needs" in task}

    def records(self, name):
        return {field: unpack(packed) for field, packed in self.keys.get(name, {}).items()}

    def under(self, stem):
        return {k.removeprefix(stem): v for k, v in self.keys.items() if k.startswith(stem)}

    def in_state(self, *states):
        return {uid: task for uid, task in self.tasks.items() if task["state"] in states}

    def pushed(self):
        """Submission -> line, for the calls in the inbox."""
        items = self.keys.get(f"inbox:{self.meta.get('inbox')}", [""])
        return {head[37 : 37 + ord(head[36])]: head[:20] for head in items[1::3]}

    def has_ended(self, uid):
        return any(uid in uids for uids in self.under("buried:").values())

    def timers(self, kind):
        names = (name.partition(":") for name in self.keys.get("timers", ()))
        return {id for each, _, id in names if each == kind}

    def held_back(self):
        """The hosts and the labels of which some is held back."""
        hosts = {name for name, host in self.hosts.items() if "hold" in host}
        return hosts | {id.partition(":")[2] for id, x in self.usage.items() if "hold" in x}

    def live(self, label, setting):
        return dict(self.records("labels").get(label, {}).get("live", {})).get(setting)

    def waiting_for(self, label):
        """How many requests in line have it. A list counts by its first request."""
        shapes = (unpack(task["shape"]) for task in self.in_state("waiting").values())
        return sum(any(label in bundle["needs"] for bundle in x["bundles"]) for x in shapes)

    def slot(self, uid):
        """The first token of a lease's slot, and how many calls have run in it."""
        lease = self.leases[uid]
        if "slot" not in lease:
            return lease["token"], 1
        return struct.unpack_from(">QI", raw(lease["slot"]))

    def differs_from(self, other):
        """Whether more than the workers' own records and the clocks differ."""
        names = (self.keys.keys() | other.keys.keys()) - {"meta", "workers"}
        flags = ("behind", "recovery", "outbox", "outboxes", "due", "idle")
        return any(self.keys.get(name) != other.keys.get(name) for name in names) or any(
            self.meta.get(flag) != other.meta.get(flag) for flag in flags
        )

    def substance(self):
        """All but the times at which workers were last heard, and how long things are kept."""
        clocks = ("heard", "timer_owner_heard", "timer_owner", "armed", "due", "revokes", "grace")
        clocks += ("written",)
        keys = {k: v for k, v in self.keys.items() if k not in self.expiring}
        for name in ("tasks", "lines", "hosts", "usage", "labels", "quotas", "profiles", "forming"):
            keys[name] = self.records(name)
        keys |= {k: unpack(v) for k, v in keys.items() if k.startswith("use:")}
        keys["history"] = [unpack(entry) for entry in keys.get("history", ())]
        keys["timers"] = set(keys.get("timers", ()))
        keys["meta"], *keys["workers"] = (
            {field: value for field, value in record.items() if field not in clocks}
            for record in (self.meta, *(self.workers[id] for id in sorted(self.workers)))
        )
        return keys

    def due_endings(self):
        boxes = self.keys.get("outbox", {}), *self.under("outbox:").values()
        return [self.tasks[uid] for box in boxes for uid, at in box.items() if at <= self.now]

    def leftovers(self):
        """Keys that a ledger with no task and no worker should not have."""
        return {key for key in self.keys if key not in (*_LASTING, "timers", *self.expiring)}

    def check(self):
        self._usage_is_the_sum_of_the_leases()
        self._each_task_is_where_its_state_says()
        self._each_ending_is_in_one_outbox()
        self._each_unique_key_lists_only_its_calls()
        self._each_merged_call_has_an_outcome_to_wait_for()
        self._each_gang_agrees_with_its_members()
        self._each_line_can_be_found()
        self._each_line_asks_for_no_more_than_its_calls()
        self._each_call_in_line_is_counted()
        self._each_line_with_keys_is_ranked()
        self._each_level_rises_with_its_leases()
        self._each_hold_back_has_its_line()
        self._what_senders_hold_is_summed()

    def _each_unique_key_lists_only_its_calls(self):
        for key, uids in self.under("unique:").items():
            assert {self.tasks.get(uid, {}).get("unique") for uid in uids} == {key}, "a key leaks"
        waiting = self.in_state("waiting", "delayed").values()
        live = (x for x in waiting if x.get("expires", self.now + 1) > self.now)
        copies = Counter(x["unique"] for x in live if "unique" in x)
        assert set(copies.values()) <= {1}, "two copies of a key wait"

    def _each_merged_call_has_an_outcome_to_wait_for(self):
        members, outcomes = defaultdict(set), self.under("outcome:")
        for uid, task in self.tasks.items():
            if "into" in task:
                assert task["state"] in ("after", "ending")
                members[task["into"]].add(uid)
                is_due = task["state"] == "after" and task["into"] in outcomes
                assert not is_due or task["into"] in self.timers("party")
        assert {party: set(uids) for party, uids in self.under("party:").items()} == members
        leaders = {task["party"]: uid for uid, task in self.tasks.items() if "party" in task}
        assert self.keys.get("parties", {}) == leaders
        assert leaders.keys().isdisjoint(outcomes) and leaders.keys() | outcomes <= members.keys()
        for task in self.in_state("after").values():
            seen = set()
            while task.get("into") in leaders:
                assert task["uid"] not in seen, "calls follow each other"
                seen.add(task["uid"])
                task = self.tasks[leaders[task["into"]]]
            assert task["state"] != "after" or task.get("into", "") in {*outcomes, ""}

    def _usage_is_the_sum_of_the_leases(self):
        total, count, used, busy = Counter(), Counter(), defaultdict(Counter), defaultdict(Counter)
        for lease in self.leases.values():
            for label, amount in dict(lease["needs"]).items():
                borrowed = label in lease.get("borrowed", ())
                account = ("lender", lease["lender"]) if borrowed else ("host", lease["host"])
                total[label] += 0 if borrowed else amount
                used[account][label] += amount
                for id in lease.get("devices", {}).get(label, ()):
                    busy[account][label, id] += min(amount, UNIT)
                count[label] += not borrowed
        for field, wanted in (("used", total), ("leases", count)):
            usage = Counter({id: record.get(field, 0) for id, record in self.usage.items()})
            wanted = Counter({f"cap:{label}": amount for label, amount in wanted.items()})
            assert usage == wanted, "usage is not the sum of the leases"
        capacity = sum(
            (Counter(dict(x["quota"])) for x in self.hosts.values() if x["open"]), Counter()
        )
        assert {x: int(n) for x, n in self.keys.get("capacity", {}).items()} == capacity
        accounts = {("host", name): host for name, host in self.hosts.items()}
        accounts |= {("lender", s): x["pool"] for s, x in self.leases.items() if "pool" in x}
        assert used.keys() <= accounts.keys()
        for name, account in accounts.items():
            assert dict(account["used"]) == used[name], name
            shares = dict(account["busy"]).items()
            assert {(x, id): n for x, ids in shares for id, n in ids.items()} == busy[name], name
        for uid, lender in self.leases.items():
            children = {s for s, x in self.leases.items() if x.get("lender") == uid}
            assert set(lender.get("children", ())) == children

    def _each_task_is_where_its_state_says(self):
        def members(stem):
            return sorted((name, uid) for name, uids in self.under(stem).items() for uid in uids)

        def placed(records, where):
            return sorted((where(record), uid) for uid, record in records.items())

        waiting, leased = self.in_state("waiting"), self.in_state("granted", "running")
        assert members("line:") == placed(waiting, lambda task: line_of(task))
        assert members("queue:") == placed(self.in_state("granted"), lambda task: task["worker"])
        assert members("held:") == placed(self.leases, lambda x: x.get("worker", "@" + x["host"]))
        bundles = {uid for uid, task in self.tasks.items() if task.get("kind") == "bundle"}
        assert self.leases.keys() == leased.keys() | bundles
        for uid, task in waiting.items():
            assert self.keys["line:" + line_of(task)][uid] == task["seq"]
        assert self.timers("eta") == self.in_state("delayed").keys()
        assert int(self.keys.get("counters", {}).get("delayed", 0)) == len(self.timers("eta"))
        places = [task["seq"] for task in waiting.values()]
        assert len(set(places)) == len(places) and max(places, default=0) <= self.last_place
        assert self.timers("worker") == self.workers.keys()
        assert self.meta.get("due", self.now) <= min(
            self.keys.get("timers", {}).values(), default=float("inf")
        )
        named = {uid for uid, task in self.tasks.items() if "name" in task}
        assert set(self.keys.get("messages", ())) == named
        assert set(self.keys.get("ids", {}).values()) <= self.tasks.keys()
        assert set(self.keys.get("groups", ())) == self.tasks.keys() - named - bundles
        forming = self.records("forming")
        for uid, task in self.tasks.items():
            if task["state"] == "member":
                gang = self.tasks[task["gang"]]
                assert gang["state"] in ("waiting", "delayed") or gang["regrouping"]
                assert "cause" not in gang and "arrived" not in task
            elif task["state"] == "forming":
                assert uid in forming[task["forming"]]["members"].values()
            elif task["state"] == "after" and "into" not in task:
                assert any(uid in lease.get("successors", ()) for lease in leased.values())
            elif task["state"] == "held" and task["kind"] == "gang":
                assert task["live"] == sum(x.get("gang") == uid for x in leased.values()) > 0
            elif task.get("kind") == "bundle":
                assert uid in self.tasks[task["reservation"]]["members"]
            is_own = task["state"] not in ("running", "ending") and "into" not in task
            if "expires" in task and is_own:
                assert uid in self.timers("expiry"), f"{uid} would never expire"

    def _each_ending_is_in_one_outbox(self):
        named = self.under("outbox:")
        uids = [uid for box in (self.keys.get("outbox", ()), *named.values()) for uid in box]
        assert sorted(uids) == sorted(self.in_state("ending"))
        assert all(self.tasks[uid]["name"] == name for name, box in named.items() for uid in box)
        assert set(self.keys.get("outboxes", ())) == {f"task:{name}" for name in named}
        assert "outbox" not in self.keys or self.meta["outbox"]
        assert bool(named) == self.meta.get("outboxes", False)

    def _each_gang_agrees_with_its_members(self):
        for gang in (x for x in self.tasks.values() if x.get("kind") == "gang"):
            if "cause" in gang:
                continue
            members = [self.tasks.get(uid, {}) for uid in gang["members"]]
            if gang["state"] != "held":
                own = [unpack(member["shape"])["bundles"][0] for member in members]
                assert unpack(gang["shape"])["bundles"] == own
                assert gang.keys().isdisjoint(("absent", "regrouping", "port", "peers"))
            elif "regrouping" in gang:
                assert {member["state"] for member in members} == {"member", "running"}
            elif "absent" in gang:
                assert gang["absent"] == sum("arrived" not in member for member in members)

    def _each_line_can_be_found(self):
        queues, wait_sets, indexes = self.under("line:"), defaultdict(dict), defaultdict(dict)
        assert queues.keys() == self.lines.keys()
        assert self.meta.get("lines", 0) == len(self.lines)
        assert not (self.lines and self.meta.get("idle")), "a slot idles while a line waits"
        assert list(self.under("inbox:")) == [self.meta[x] for x in {"inbox"} & self.meta.keys()]
        assert len({line["order"] for line in self.lines.values()}) == len(self.lines)
        for id, line in sorted(self.lines.items(), key=lambda entry: -entry[1]["order"]):
            assert line["head"] == min(queues[id], key=queues[id].get)
            assert line["seq"] == queues[id][line["head"]]
            assert "wait_set" in line or self.meta.get("behind"), "nothing would wake this line"
            if "wait_set" in line:
                wait_sets[line["wait_set"]][id] = line["order"]
                for index in line.get("indexes", ()):
                    indexes[index][line["wait_set"]] = line["order"]
        assert self.under("wait_set:") == wait_sets
        assert self.under("index:") == indexes
        assert self.under("sizes:").keys() == wait_sets.keys()
        assert "wakes" not in self.keys or self.meta["behind"]

    def _each_line_asks_for_no_more_than_its_calls(self):
        def requests(shape):
            return [dict(x["needs"]) for x in (*shape["bundles"], *shape.get("alternatives", ()))]

        for task in self.in_state("waiting").values():
            line, shape = self.lines[line_of(task)], unpack(task["shape"])
            assert line.get("varies") or line["shape"] == shape
            for least, own in zip(requests(line["shape"]), requests(shape), strict=True):
                assert least.keys() == own.keys()
                assert all(least[x] <= own[x] for x in own), "a line asks for more than its call"

    def _each_call_in_line_is_counted(self):
        counts = {"waiting": Counter(), "waiting_keys": Counter()}
        for id, line in self.lines.items():
            labels = {x for part in line["shape"]["bundles"] for x in part["needs"]}
            length = len(self.keys[f"line:{id}"])
            counts["waiting"]["\n".join(sorted(set(map(family, labels))))] += length
            counts["waiting_keys"].update({x: length for x in labels if family(x) != x})
        for name, wanted in counts.items():
            found = {x: int(n) for x, n in self.keys.get(name, {}).items()}
            assert found == wanted, "the calls in line are miscounted"

    def _each_line_with_keys_is_ranked(self):
        keyed, wanted = {id: x for id, x in self.lines.items() if "keys" in x}, defaultdict(set)
        assert self.meta.get("keyed", 0) == len(keyed)
        for id, line in keyed.items():
            if "wait_set" not in line or line.get("called_at"):
                continue
            assert sorted(line.get("path", ())) == line["keys"], "a line is not ranked"
            node = str(line["shape"].get("priority", 0))
            if "indexes" in line and not line["wait_set"].startswith("lender:"):
                wanted[node].add(line["wait_set"])
            node += "\n" + line["wait_set"]
            for key in line["path"]:
                wanted[node].add(key)
                node += "\n" + key
            wanted[node + "\n"].add(id)
        assert {node: set(x) for node, x in self.under("ranks:").items()} == wanted

    def _each_level_rises_with_its_leases(self):
        rates = defaultdict(list)
        for task in self.tasks.values():
            assert "use" not in task or "needs" in task or task["state"] == "held"
            for entry in task.get("use", {}).get("entries", ()):
                rates[entry["account"]].append(entry["rate"])
        levels = {key: unpack(packed) for key, packed in self.under("use:").items()}
        running = {key: level["running"] for key, level in levels.items() if "running" in level}
        assert running == {key: len(x) for key, x in rates.items()}, "a level rises for no lease"
        for key, level in levels.items():
            assert abs(level.get("rate", 0) - sum(rates[key])) < 1e-6
            assert (f"use:{key}" in self.expiring) == (key not in running)

    def _each_hold_back_has_its_line(self):
        holds = {id: line["hold"] for id, line in self.lines.items() if "hold" in line}
        assert holds.keys() == self.keys.get("holding", {}).keys()
        assert all(x["hosts"] or x["limits"] or "lenders" in x for x in holds.values())
        for field, records in (("hosts", self.hosts), ("limits", self.usage)):
            found = {name: with_followers(x.get("hold")) for name, x in records.items()}
            wanted = [(name, id) for id, hold in holds.items() for name in hold.get(field, ())]
            assert sorted((name, x["line"]) for name in found for x in found[name]) == sorted(
                wanted
            )
            for row in found.values():
                lines = [self.lines[x["line"]] for x in row]
                assert [x["order"] for x in row] == sorted(x["order"] for x in lines)
                assert all("victims" in x for x in lines[1:]), "a follower does not preempt"

    def _what_senders_hold_is_summed(self):
        held = Counter()
        for lease in (each for each in self.leases.values() if "is_sender" in each):
            for label in dict(lease["needs"]).keys() - set(lease.get("borrowed", ())):
                ids, amount = lease.get("devices", {}).get(label), lease["needs"][label]
                held[f"cap:{label}"] += amount
                held[f"{lease['host']}\n{label}"] += len(ids) * UNIT if ids else amount
        found = {name: int(amount) for name, amount in self.keys.get("senders", {}).items()}
        assert found == held, "what senders hold is miscounted"
