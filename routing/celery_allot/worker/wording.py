"""The messages of tasks that did not reach an outcome of their own."""

import signal

from celery_allot.ledger.schema.tasks import Cause, Ending, Report, Task
from celery_allot.model.amounts import format_amount
from celery_allot.model.phrases import measured

MAX_DELIVERIES = 3
_NEARLY = 1.1

_SIGNALS = {int(each): each.name for each in signal.Signals}
_FATES = {
    "lost": "was lost with its worker",
    "unstarted": "was lost with its worker",
    "died": "had its process die",
    "timeout": "passed its hard time limit",
    "oom": "ran out of memory",
    "moved": "had to go back in line after a member had finished",
    "revoked": "was revoked",
    "expired": "expired",
    "gone": "needs a host that is gone",
    "forgotten": "was forgotten when Redis lost its data",
    "damaged": "had a record damaged in Redis",
    "incomplete": "was not sent whole",
    "outside": "now asks for more than its lender holds",
    "closed": "was waiting when its reservation was released",
}


def gang_failure(name: str, cause: Cause) -> str:
    fate = _FATES.get(cause.why, "failed" if cause.why == "failure" else "did not succeed")
    who = "the gang"
    if cause.rank is not None:
        where = f" on {cause.host}" if cause.host else ""
        who = f"rank {cause.rank} ({cause.name}[{cause.id}]{where})"
    detail = f": {cause.error}" if cause.error else ""
    return f"{name} was stopped because {who} {fate}{detail}. Send the whole gang again."


def fate(why: str) -> str:
    return _FATES.get(why, "was stopped")


def after_storing(why: str) -> str:
    return f"{fate(why)}, but its outcome was stored already"


def deliveries_of(record: Task) -> int:
    """Those that count towards MAX_DELIVERIES."""
    return record.deliveries - record.excused


def lost(record: Task, ending: Ending, acks_late: bool) -> str:
    report, where = ending.report or Report(), f"on {ending.host}"
    if report.how == "fenced":
        what = f"was stopped {where}, which could not reach Redis for most of a lease period"
    elif report.error:
        what = f"ended {where} with no outcome stored: {report.error}"
    elif ending.why == "died":
        what = f"lost its process {where} ({exit_of(report.exit_code)})"
    else:
        what = f"was running {where} when its worker was stopped, killed, frozen or cut off"
    if record.run:
        advice = "The other items of its run go on."
    elif record.gang:
        advice = "A gang fails as a whole: send it again."
    elif acks_late:
        delivery = min(max(deliveries_of(record), 1), MAX_DELIVERIES)
        then = "runs again" if delivery < MAX_DELIVERIES else "is given up"
        advice = f"That was delivery {delivery} of {MAX_DELIVERIES}, so it {then}."
    else:
        advice = "It may have done part of its work. To have it run again, set acks_late=True."
    return f"{record.name} {what}. {advice}"


def out_of_memory(
    record: Task, ending: Ending, asked: int, ceiling: int | None, obstacle: str = ""
) -> str:
    report = ending.report or Report()
    if report.gpu_peak and report.gpu_share:
        return (
            f"{record.name} had {measured(report.gpu_peak)} of its GPU's memory on {ending.host}, "
            f"which is {report.gpu_share:.0%} and more than its fraction. Ask for more of the gpu."
        )
    peak = (
        format_amount(round(report.peak, -6), True) if report.peak and report.peak > 5e5 else None
    )
    how = {"kernel": "was killed by the kernel", "raised": "raised MemoryError"}
    asked_for = f"asked for {format_amount(asked, True)} of memory" if asked else "named no memory"
    seen = f"at a peak of {peak}" if peak else "before its peak could be measured"
    if report.kept:
        seen += f" on top of {measured(report.kept)} that earlier calls had left in its process"
    if obstacle:
        advice = f"It cannot have more: {obstacle}"
    elif ceiling and not record.gang:
        advice = f"That is its memory_up_to, {format_amount(ceiling, True)}: raise that."
    else:
        advice = "Raise resources={'memory': ...}, or set memory_up_to to run it again with more."
    return (
        f"{record.name} {asked_for}, and {how.get(report.how or '', 'was stopped')} on "
        f"{ending.host} {seen}. {_powers_of_ten(asked, report.peak)}{advice}"
    )


def _powers_of_ten(asked: int, peak: int | None) -> str:
    """For a task that about fits in what Slurm or Docker would have made of its request."""
    for letter, power, binary in (("G", "10⁹", 2**30), ("M", "10⁶", 2**20)):
        number = format_amount(asked, True).removesuffix(f"{letter}B")
        if number[-1].isdigit() and (peak or 0) <= float(number) * binary * _NEARLY:
            more = measured(int(float(number) * binary))
            return (
                f"A {letter} or {letter}B is {power} bytes here. What Slurm and Docker mean by "
                f"{number}{letter} is written '{number}{letter}i', and is {more}. "
            )
    return ""


def exit_of(code: int | None) -> str:
    if code is not None and code < 0:
        return f"killed by {_SIGNALS.get(-code, f'signal {-code}')}"
    return f"exit status {code}"
