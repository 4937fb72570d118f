"""Judges a run from what its tasks wrote, and from the states that the result backend kept."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from celery import states

MAX_DELIVERIES = 3


@dataclass
class Verdict:
    over_a_limit: list = field(default_factory=list)
    out_of_order: list = field(default_factory=list)
    lost: list = field(default_factory=list)
    leaked: list = field(default_factory=list)
    two_outcomes: list = field(default_factory=list)
    run_too_often: list = field(default_factory=list)
    wrong_lease: list = field(default_factory=list)
    failed_unstarted: list = field(default_factory=list)
    stale_result: list = field(default_factory=list)
    wrong_result: list = field(default_factory=list)
    miscounted: list = field(default_factory=list)
    excused: Counter = field(default_factory=Counter, compare=False)
    """Outcomes that would be findings but for a documented case, by that case."""

    @property
    def findings(self):
        return {kind: found for kind, found in vars(self).items() if kind != "excused"}

    def __str__(self):
        found = ", ".join(f"{len(v)} {k.replace('_', ' ')}" for k, v in self.findings.items())
        return f"{found}\n{self.excused.total()} outcomes excused: {dict(self.excused)}"


@dataclass(frozen=True)
class Rules:
    caps: dict
    quotas: dict
    one_per_host: frozenset
    acks_late: frozenset
    in_threads: frozenset = frozenset()
    movable: frozenset = frozenset()
    """They may run any number of times, but never twice at once."""

    def accounts(self, attempt):
        """(account, amount, limit) for everything that an attempt counts against."""
        if attempt.task in self.one_per_host:
            yield f"{attempt.task} on {attempt.host}", 1, 1
        for label, amount in needs_of(attempt).items():
            family = label.partition(":")[0] + ":*" if ":" in label else label
            if family in self.caps:
                yield label, amount, self.caps[family]
            if family in self.quotas:
                yield f"{label} on {attempt.host}", amount, self.quotas[family]


def needs_of(attempt):
    """For a task that deploys change, what the attempt's own worker defines."""
    return attempt.details.get("defined", attempt.resources)


def usage(rules, attempts):
    """(account, amount in use, limit, attempt) at each start. An attempt counts from its start to
    its last sign of life."""
    changes = defaultdict(list)
    for attempt in attempts:
        for account, amount, limit in rules.accounts(attempt):
            changes[account, limit] += [
                (attempt.start, 0, amount, attempt),
                (attempt.last_sign, 1, -amount, attempt),
            ]
    for (account, limit), steps in changes.items():
        used = 0
        for _, is_end, amount, attempt in sorted(steps, key=lambda step: step[:2]):
            # Amounts are whole millionths, which floats do not sum exactly.
            used = round(used + amount, 6)
            if not is_end:
                yield account, used, limit, attempt


def judge(rules, attempts, outcomes, final_states, leaks, losses=None, duplicates=(), late=()):
    """`outcomes` are (task id, state) as they were stored. `final_states` has every task sent.

    `duplicates` are (the call whose result a unique call's sender got, when it began to send).
    `late` are the tasks whose result was in the network at a cut, and arrived after it.
    """
    verdict = Verdict(leaked=list(leaks))
    verdict.wrong_lease = [str(each) for each in attempts if each.resources != needs_of(each)]
    if losses:
        started = {attempt.id for attempt in attempts}
        verdict.failed_unstarted = losses.unexcused(started)
        excuses = (losses.excuse(each, started) for each in losses.failures.keys() - started)
        verdict.excused.update(f"failed unstarted: {each}" for each in excuses if each)
    for account, used, limit, attempt in usage(rules, attempts):
        if used > limit:
            verdict.over_a_limit.append(f"{account}: {used} of {limit} at the start of {attempt}")

    runs, stored = defaultdict(list), defaultdict(list)
    for attempt in attempts:
        runs[attempt.id].append(attempt)
    for task_id, state in outcomes:
        stored[task_id].append(state)
    for task_id, state in final_states.items():
        if state not in states.READY_STATES:
            verdict.lost.append(f"{task_id} is {state} after {runs[task_id]}")
        elif stored[task_id] not in ([], [state]):
            is_replaced = (stored[task_id], state) == ([states.FAILURE], states.SUCCESS)
            if is_replaced and task_id in late:
                verdict.excused["two outcomes: a result was in the network at a cut"] += 1
            else:
                verdict.two_outcomes.append(f"{task_id} is {state} after {stored[task_id]}")
    for task_id, sent in duplicates:
        is_stale = all(attempt.start < sent for attempt in runs[task_id])
        if is_stale and final_states[task_id] == states.SUCCESS:
            verdict.stale_result.append(f"{task_id} had started by {sent}: {runs[task_id]}")
    for its_runs in filter(None, runs.values()):
        allowed = MAX_DELIVERIES if its_runs[0].task in rules.acks_late else 1
        # A delivery that a neighbour may have ended is not counted. It then runs alone.
        allowed += its_runs[0].task in rules.acks_late & rules.in_threads
        is_too_often = len(its_runs) > allowed
        if its_runs[0].task in rules.movable:
            is_too_often = any(a.last_sign > b.start for a, b in pairwise(its_runs))
        if is_too_often:
            verdict.run_too_often.append(str(its_runs))
    return verdict
