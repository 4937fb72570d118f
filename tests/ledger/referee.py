"""Judges each single script, from its call, its reply, and the books before and after it."""

from celery_allot.ledger.schema.working import Release
from celery_allot.ledger.transitions import SECOND, delivered
from tests.ledger import backfill, conformity, preemptions, pulls, services
from tests.ledger.books import unpack
from tests.ledger.oracle import Oracle
from tests.ledger.rig import PERIOD
from tests.support.simulator import line_of

# One sync sorts this many endings.
_OUTBOX_PAGE = 48


class Referee:
    def __init__(self, rig):
        self.rig, self.books = rig, rig.books()
        self.seen = set()
        """What the run has come across, so that a test can tell that it was not idle."""
        self.repeating = False
        self.ports = set()
        """The tokens of the members that were told to start."""
        self._tokens, self._arrived = {0}, set()
        self._started = {}
        self._fellows = {}
        """A member's token -> those of its whole gang."""
        rig.client.after_each = self._judge

    def note_push(self):
        """A push wakes nobody, so it must be for a line that waits, unless writes were lost."""
        before, self.books = self.books, self.rig.books()
        for uid in self.books.pushed().keys() - before.pushed().keys():
            line = self.books.lines.get(self.books.pushed()[uid], {})
            assert "inbox" in line or self.books.meta.get("doubt"), "a push is left lying"

    def _judge(self, reply):
        before, books = self.books, self.rig.books()
        self.books, call = books, self.rig.client.calls[-1]
        script, args = call.name, call.arguments
        conformity.check_reply(script, reply)
        conformity.check_stored(books)
        if script == "sync":
            self._judge_sync(args, unpack(reply[0]), [unpack(x) for x, _ in delivered(reply[1:])])
        elif script == "rendezvous" and not args.error:
            self._judge_meeting(before, args.uid, args.token, unpack(reply) or {})
        elif script == "refile":
            self._judge_refiling(before, args.tasks)
        elif script == "note_server":
            # A ledger that has gone back to before a grant cannot know that it started.
            tokens = {task.get("token") for task in books.tasks.values()}
            self._started = {uid: x for uid, x in self._started.items() if x in tokens}
        self.seen |= {"journal"} if self.rig.has_journal() else set()
        if not books.differs_from(before):
            return
        books.check()
        services.check_books(books)
        # A gang that was moved starts again.
        moved = {
            uid
            for uid, x in books.tasks.items()
            if x.get("moves", 0) > before.tasks.get(uid, {}).get("moves", 0)
        }
        self._started = {uid: x for uid, x in self._started.items() if uid not in moved}
        self._judge_grants(before, script)
        self.seen |= preemptions.check(self.rig, before, books)
        if script not in ("note_server", "report"):
            releases = _releases(before, call)
            swapped = self._swapped(before, call.submissions)
            self._judge_releases(before, releases)
            self.seen |= pulls.check(self.rig, before, books, releases)
            self._judge_places(before, releases, swapped)
        for id, worker in before.workers.items():
            died = not worker.get("dead") and books.workers.get(id, {"dead": 1}).get("dead")
            if died and script == "sync":
                assert books.now >= worker["heard"] + PERIOD * SECOND, "declared dead too soon"
        self.seen |= {task["state"] for task in books.tasks.values()}
        self.seen |= {"regrouping" for task in books.tasks.values() if "regrouping" in task}
        self.seen |= {"behind", "recovery", "outboxes", "idle"} & books.meta.keys()
        self.seen |= {f"held {x}" for line in books.lines.values() for x in _holds_back(line)}
        self.seen |= {
            x for line in books.lines.values() for x in ("called_at", "varies") if x in line
        }
        self.seen |= {x for task in books.tasks.values() for x in ("grain", "is_lost") if x in task}
        self.seen |= {"discard"} & {script}
        self.seen |= {"order", "pause", "budget"} & set(books.meta.get("parked", ()))
        self.seen |= {"flush"} & {script}
        self.seen |= {"released" for lease in books.leases.values() if "released" in lease}
        # A report or a purge is several calls, and a repeat of one of them may take the next step.
        has_more = script in ("report", "purge")
        # So may that of several calls of which one was refused, since the first ones have started.
        has_more |= bool(call.submissions[1:]) and "refused" in (unpack(reply) or ())
        if self.repeating and not books.meta.get("behind") and not has_more:
            self.repeat(call, f"{script} twice")

    def repeat(self, call, complaint):
        self.rig.client.send(call)
        before, self.books = self.books, self.rig.books()
        assert self.books.substance() == before.substance(), complaint

    def _judge_sync(self, args, reply, deliveries):
        if "status" in reply:
            return
        books, knows = self.books, self.rig.offers[args.id].knows
        assert books.workers[args.id].get("fault") == args.fault
        self.seen |= {field for field in ("fault", "returned") if getattr(args, field)}
        endings = [task for task in deliveries if task["state"] == "ending"]
        for task in endings:
            assert "task:" + task["name"] in knows, "an ending went to a stranger"
        due = books.due_endings()
        has_room = len(endings) < args.endings and not books.meta.get("recovery")
        if has_room and len(books.in_state("ending")) <= _OUTBOX_PAGE:
            assert not any("task:" + task["name"] in knows for task in due), "an ending is left"

    def _judge_meeting(self, before, uid, token, reply):
        lease = before.leases.get(uid, {})
        is_current = lease.get("token") == token and "gang" in lease
        if is_current and "regroup" not in reply:
            self._arrived.add(token)
        if "port" in reply:
            assert not (is_current and self._is_gathering(lease)), "a member starts too soon"
            self.ports.add(token)
            self._started[uid] = token
            self.seen.add("port")
        elif is_current and "cause" not in reply and "regroup" not in reply:
            first = self.books.tasks.get(before.tasks[lease["gang"]]["members"][0], {})
            assert self._is_gathering(lease) or "arrived" not in first, "a member is kept waiting"

    def _is_gathering(self, lease):
        doubted = lease["granted"] < self.books.meta.get("doubt", 0)
        return not doubted and not self._arrived.issuperset(self._fellows.get(lease["token"], ()))

    def _judge_refiling(self, before, changes):
        for change in changes:
            task = before.tasks[change.uid]
            waiter = before.tasks[task["gang"]] if task["state"] == "member" else task
            applies = waiter["state"] == "waiting" and line_of(task) == change.was
            shape = change.shape if applies else task["shape"]
            assert self.books.tasks[task["uid"]]["shape"] == shape
            if applies:
                self.seen.add("refiled task" if waiter is task else "refiled member")

    def _judge_grants(self, before, script):
        books, highest = self.books, max(self._tokens)
        leases = [x for x in books.leases.values() if x["token"] not in self._tokens]
        oracle = leases and Oracle(self.rig, books)
        for lease in leases:
            assert lease["token"] > highest and not books.meta.get("recovery")
            assert lease["uid"] not in self._started, "a member that started is granted again"
            oracle.check_grant(lease)
            services.check_windows(before, books, lease)
            self.seen |= backfill.check_grant(oracle, before, lease)
            self.seen |= {"later option"} if lease.get("option", 1) > 1 else set()
            self._tokens.add(lease["token"])
            self.seen |= {"devices", "lender", "gang", "reservation"} & lease.keys()
            if "shape" in lease:
                self.seen |= {"requires"} & unpack(lease["shape"])["bundles"][0].keys()
        for uid, group in books.in_state("held").items():
            is_new = group["granted"] != before.tasks.get(uid, {}).get("granted")
            if "members" in group and is_new and script != "note_server" and "cause" not in group:
                self._judge_group(group)

    def _judge_group(self, group):
        members = [self.books.tasks.get(uid, {}) for uid in group["members"]]
        assert all("needs" in member for member in members), "granted in part"
        strategy, hosts = unpack(group["shape"])["strategy"], {x["host"] for x in members}
        wanted = {"strict_spread": len(members), "strict_pack": 1}.get(strategy, len(hosts))
        assert len(hosts) == wanted
        self.seen.add(strategy)
        if group["kind"] == "gang":
            tokens = [member["token"] for member in members]
            self._fellows |= dict.fromkeys(tokens, tokens)

    def _judge_releases(self, before, releases):
        for uid, lease in before.leases.items():
            task = self.books.tasks.get(uid, {})
            why = task.get("ending", {}).get("why")
            if why in ("unstarted", "lost") and "gang" in lease:
                assert not self._is_gathering(lease), "a gang fails though no member started"
            if task and uid in releases and releases[uid].redefined:
                # A merge may have raised its priority.
                wanted = unpack(releases[uid].redefined.shape)["bundles"]
                assert unpack(task["shape"])["bundles"] == wanted
                self.seen.add("redefined")

    def _swapped(self, before, submissions):
        """The attempts that have left their places to their successors."""
        swapped = {x.after for x in submissions if x.keep_place}
        for given in (x for x in submissions if x.uid in self.books.tasks.keys() - before.tasks):
            old = before.tasks.get(given.after or before.keys.get("ids", {}).get(given.id), {})
            if given.ordered and "ordered" in old and not given.gang:
                has_place = self.books.tasks[given.uid]["seq"] == old["seq"]
                is_retry = given.after and old["state"] == "running" and len(submissions) == 1
                assert has_place or not is_retry, "a retry has lost its place"
                swapped |= {old["uid"]} if has_place else set()
        return swapped

    def _judge_places(self, before, releases, swapped):
        for uid, old in before.tasks.items():
            new = self.books.tasks.get(uid, {})
            is_due = old["state"] == "delayed" and old.keys().isdisjoint(("ordered", "moves"))
            if "seq" not in new or is_due or new["state"] == "ending":
                continue
            if "unique" in old and ("into" in old or "into" in new or new["seq"] < old["seq"]):
                # A merge gives the better place to the call that leads.
                self.seen.add("merged")
                continue
            if uid in releases and releases[uid].outcome == "again" and "gang" not in old:
                if "ordered" in old:
                    continue
                assert new["seq"] > before.last_place, "a rejected task keeps its place"
                self.seen.add("again")
            elif uid not in swapped:
                assert new["seq"] == old["seq"], f"{uid} has lost its place"


def _holds_back(line):
    hold = line.get("hold", {})
    kinds = [id.partition(":")[0] for id in hold.get("limits", ())]
    return kinds + [what for what in ("hosts", "lenders") if hold.get(what)]


def _releases(before, call):
    """By submission, for the leases that a call gives up."""
    script, args, told = call.name, call.arguments, call.releases
    worker = before.workers.get(args.id, {}) if script == "deregister" else {}
    if worker and worker.get("epoch") == before.meta["epoch"]:
        told = [Release(uid="", token=int(token), outcome=x) for token, x in args.outcomes.items()]
    put_off = [Release.decode(idler["release"]) for idler in before.meta.get("idle", ())]
    by_token = {release.token: release for release in (*told, *put_off)}
    return {uid: by_token[x["token"]] for uid, x in before.leases.items() if x["token"] in by_token}
