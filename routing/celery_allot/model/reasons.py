"""The reasons for which a request waits, and the words for each."""

from collections.abc import Mapping
from dataclasses import dataclass

from celery_allot.model.labels import family
from celery_allot.model.phrases import plain

KINDS = {
    "paused": "{} is paused",
    "hosts_full": "hosts have too little {} free",
    "slots": "every slot is taken",
    "too_big": "no host is big enough",
    "untagged": "no host has the tags that it asks for",
    "wall_time": "workers would end before its time limit",
    "offline": "hosts are offline",
    "draining": "hosts are draining",
    "backed_off": "hosts cannot start a process or store a result",
    "redefined": "its task has been defined anew",
    "unknown_task": "no worker has the task {}",
    "unknown_queue": "no worker consumes the queue {}",
    "undeclared": "no worker declares {}",
    "hold_back": "room is held back for an older request",
    "parent": "its own parent holds the {} that it needs",
    "lender": "the reservation or lease it runs within is in use",
    "preempting": "preemptible tasks are making room for it",
    "warm": "it waits for a process that has its set-up",
    "throttled": "the service behind {} has refused calls",
    "batch": "its batch is not full",
    "debounce": "it is debounced",
    "recovery": "grants wait after a Redis restart",
    "eta": "its ETA has not come",
    "after": "the attempt before it has not ended",
    "forming": "the rest of its gang has not been sent",
    "stalled": "the scheduler has passed over it",
    "ready": "nothing but the requests ahead of it",
}
"""Each with its summary. The kinds of limit add theirs."""
FULL = ("cap", "hosts_full", "slots")
"""The kinds that pass when a holder of their label ends."""
STRANDING = (
    "above_cap",
    "too_big",
    "untagged",
    "redefined",
    "undeclared",
    "unknown_queue",
    "unknown_task",
)
"""The kinds that last until code, settings or the fleet change."""

WAIT = "Wait for a holder to end"
_BIGGER = "Ask for less, start a worker on a bigger host, or raise a quota."
_MORE = "Ask for less, or start workers on more hosts.", "there are too few hosts"
OLDER_FIRST = "Wait: that one goes first, so that it does not starve."
_LENT = "Wait for another borrower to end, or reserve more."

# A kind, or one case of it after a dot: what is in the way, what helps, and perhaps a summary.
# fmt: off
_WORDS: dict[str, tuple[str, ...]] = {
    "paused.lowered": ("{needs}; {limit} is set live to {to}", "Undo that: {command}",
                       "{} is set live too low"),
    "paused.timed": ("{subject} is paused for {left} more", "Wait, or end that now: {command}"),
    "paused.open": ("{subject} is paused until further notice", "End that: {command}"),
    "hosts_full": ("{needs}; {state}", WAIT + ", or add a host."),
    "hosts_full.quota": ("{needs}; {state}", WAIT + ", add a host, or raise a quota: {command}"),
    "hosts_full.one": ("{task} runs one per host, and one runs on {all}", WAIT + ", or add a host.",
                       "it runs one per host, and every host has one"),
    "hosts_full.unasked": ("no host takes it now", "allot why says more.", "no host takes it now"),
    "slots": ("every slot is taken on {all}", WAIT + ", or let more tasks run at once: {command}"),
    "slots.cap": ("every slot is taken on {all}, though the cap on {capped} is {cap} and only "
                  "{used} is in use",
                  'To fill the cap, give the task run_in="thread", or add slots: {command}'),
    "slots.threads": ("every thread slot is taken on {all}",
                      WAIT + ", or let more threads run at once: {command}",
                      "every thread slot is taken"),
    "slots.threads.cap": ("every thread slot is taken on {all}, though the cap on {capped} is "
                          "{cap} and only {used} is in use",
                          "To fill the cap, add a host, or add thread slots: {command}",
                          "every thread slot is taken"),
    "too_big.threads": ("needs a thread; no host has any thread_slots",
                        "Start a worker that has this task with run_in='thread', and a "
                        "thread_slots above 0.", "no host runs threads"),
    "slots.gang": ("{needs}; {state}", WAIT + ", or let more tasks run at once: {command}"),
    "too_big": ("{needs}; the most that a host has is {most} {subject}, on {host}", _BIGGER),
    "too_big.none": ("{needs}; no host has any {subject}", _BIGGER),
    "too_big.apart": ("{needs}; no known host has all of that", _BIGGER),
    "too_big.few": ("{needs}; only {big} of {known} {are} big enough", *_MORE),
    "too_big.all": ("{needs}; there {are} only {known}", *_MORE),
    "too_big.layout": ("{needs}; the scheduler finds no way to fit that on {known}", *_MORE),
    "too_big.slots": ("{needs}; each takes a slot, and there are too few slots",
                      "Raise them: {command}", "there are too few slots"),
    "too_big.lent": ("{needs}; the hosts of its reservation or lender do not offer that",
                     "Ask for less, or reserve that too."),
    "offline": ("{all} could help, but {are} offline", "Start a worker there."),
    "offline.some": ("{needs}; {online} of {known} {are} online", "Start a worker on {where}."),
    "offline.few": ("{needs}; {online} of {known} {are} online",
                    "Start a worker on {where}. Even then there are too few: add hosts, or ask "
                    "for less."),
    "offline.all": ("{needs}; no host is online", "Start a worker."),
    "offline.silent": ("no worker has reached the ledger for {ago}",
                       "Start a worker, or check that workers can reach Redis.", "no worker is up"),
    "offline.name": ("{needs}; no known host has that name",
                     "Start a worker on a host of that name, or change on_host.",
                     "no known host matches on_host"),
    "offline.tagged": ("{needs}; no host with those tags has a worker", "Start one that has them."),
    "untagged": ("{needs}; {lack}",
                 "Change where, or give a host that tag with --tag or allot_tags."),
    "wall_time": ("{needs}; {all} would do, but the workers there end before its time limit would",
                  "Give it a shorter time_limit, or start a worker with more wall time."),
    "draining": ("{needs}; {all} would do, but {are} draining", "Undo that: {command}"),
    "backed_off": ("{needs}; {all} would do, but {fault}",
                   "See the worker's log on {host}. It tries again by itself."),
    "redefined": ("its request is from a definition of {task} that other workers lack",
                  "Deploy the same code to every worker; they then work it out again."),
    "unknown_task": ("no worker on {any} has the task {task}",
                     "Check the task's name, and start a worker that imports its module."),
    "unknown_task.ended": ("it was lost, revoked or expired, and no worker that has the task can "
                           "settle it",
                           "Start a worker that has it, or discard it with celery purge."),
    "unknown_queue": ("no worker on {any} that has {task} consumes the queue {subject}",
                      "Start a worker with -Q {subject}, or route the task elsewhere."),
    "undeclared": ("no worker declares the label {subject}",
                   "Add it to the workers' allot_labels, and restart them."),
    "hold_back": ("{needs}; the room on {all} is held back for an older request", OLDER_FIRST),
    "hold_back.timed": ("{needs}; the room on {all} is held back for an older request, which "
                        "starts within {left}", "Wait, or give it a time_limit that ends before "
                        "then: it may then use that room."),
    "hold_back.lent": ("{needs} from the reservation or lease it runs within; what is free is held "
                       "back for an older borrower", OLDER_FIRST),
    "hold_back.window": ("what is free of the {limit} of {subject} is held back for an older "
                         "request", OLDER_FIRST),
    "parent": ("its own parent, {title}, {holds} on {host}, so it cannot start before that task "
               "ends", "If the parent waits for it, neither ever ends. Send it with "
               "within=current_lease()."),
    "parent.further": ("its lender runs under {title}, which {holds} on {host}",
                       "A call borrows only from its own lender, so have that ask for it too."),
    "lender": ("{needs} from the reservation or lease it runs within; {state}", _LENT),
    "lender.slots": ("it asks for nothing that its lender holds, and such borrowers run one at a "
                     "time", _LENT),
    "recovery": ("Redis has restarted, and nothing is granted until workers report what they hold",
                 "Wait: that takes {left} more at most."),
    "recovery.new": ("Redis is new or was emptied, and may have lost the lease of a worker that "
                     "still holds its cap", "Wait: caps are granted in {left} at most.",
                     "caps wait while Redis is new"),
    "preempting": ("{victims} {are} being moved for it, within {left}", ""),
    "warm": ("a process that has its set-up is busy, and will be free before a new set-up would "
             "pay", ""),
    "throttled": ("the service behind {subject} has refused {times}, so {state}",
                  "Wait: it widens as calls succeed."),
    "batch": ("it waits for more calls to fill its batch of {size}, for {left} at most", ""),
    "debounce": ("it runs in {left}, unless a later call with its key takes its place", ""),
    "debounce.behind": ("it runs once the earlier call with its key has ended", ""),
    "eta": ("it gets in line at its ETA, in {left}", ""),
    "eta.past": ("its ETA passed {ago} ago, and no worker has seen to it",
                 "If this lasts, no worker is running: start one."),
    "after": ("it is a retry or a replacement, and the attempt that sent it still runs", ""),
    "forming": ("its gang has {sent} members so far",
                "It fails if the rest do not come within a minute."),
    "stalled": ("there seems to be room, but the scheduler has left it waiting",
                "If this lasts: {command}"),
    "ready": ("there is room for it now, and the scheduler has yet to reach it", ""),
}
# fmt: on
_OPENERS = {"needs": "It needs"} | {
    word: word.title() for word in ("no", "it", "its", "every", "the", "there")
}


@dataclass(frozen=True)
class Obstacle:
    kind: str
    """A key of KINDS."""
    text: str
    """What stands in the way, as a clause."""
    help: str
    summary: str
    """The same for all requests that wait alike, whatever their amounts and, mostly, keys."""
    subject: str | None = None
    """The label, task or queue that it is about."""
    short: int | None = None
    """How much of that label is missing."""
    hosts: tuple[str, ...] = ()
    """Where the label's holders matter. Empty: on any host."""
    line: str | None = None
    """The line that holds back."""
    ahead: str | None = None
    """The submission that comes first in an order."""
    lenders: tuple[str, ...] = ()
    ends: int | None = None
    """When it passes at the earliest, if that is known."""

    @property
    def sentence(self) -> str:
        """A clause that starts with a label or a host keeps that name's spelling."""
        first, _, rest = self.text.partition(" ")
        return f"{_OPENERS.get(first, first)} {rest}."

    @property
    def label(self) -> str | None:
        return None if self.kind in ("unknown_task", "unknown_queue") else self.subject


def add(summaries: Mapping[str, str], words: Mapping[str, tuple[str, ...]]) -> None:
    KINDS.update(summaries)
    _WORDS.update(words)


def obstacle(case: str, subject: str | None = None, /, **facts: object) -> Obstacle:
    kind, (text, advice, *gist) = case.partition(".")[0], _WORDS[case]
    text, advice = (words.format(subject=subject, **facts) for words in (text, advice))
    named = subject if kind in ("unknown_task", "unknown_queue") else family(subject or "")
    if kind == "paused":
        # Few keys are paused, and the summary must not pin one key's pause on its family.
        named = str(facts.get("set_on", subject))
    return Obstacle(kind, text, advice, plain([*gist, KINDS[kind]][0].format(named)), subject)
