"""Job 4: many light tasks hash the files, then one big one finds the passages they repeat."""

import hashlib
import itertools
import time
from collections import defaultdict
from pathlib import Path

from celery import chord

from app import corpus
from app.celery import allot, app
from celery_allot import current_lease

HOSTS = {"node": {"memory": "1GB", "cpu": 8}}
LINES = 6


@app.task(resources={"memory": "100MB"})
def fingerprint(folder, shard, shards):
    digests = []
    for name in corpus.shard(folder, shard, shards):
        with Path(folder, name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest()[:32])
    return digests


@app.task(resources={"memory": "1GB"}, bind=True)
def find_repeats(self, fingerprints, folder):
    """Hold every passage of every distinct file in memory at once."""
    digests = [digest for part in fingerprints for digest in part]
    distinct = dict(zip(digests, corpus.names(folder), strict=True))
    files_with = defaultdict(set)
    for name in distinct.values():
        lines = [line.strip() for line in corpus.text(folder, name).splitlines() if line.strip()]
        for at in range(len(lines) - LINES + 1):
            files_with["\n".join(lines[at : at + LINES])].add(name)
    return {
        "files": len(digests),
        "copies": len(digests) - len(distinct),
        "passages": len(files_with),
        "repeated": sum(len(files) > 1 for files in files_with.values()),
        "id": self.request.id,
        "host": current_lease().host,
        "memory": current_lease().resources["memory"],
    }


def largest_memory():
    """The memory quota of the largest host that is online. It waits for a first host."""
    for tries in itertools.count():
        hosts = [host for host in allot.status().hosts if host.state == "online"]
        if sizes := [use.limit for host in hosts for use in host.quotas if use.label == "memory"]:
            return max(sizes)
        if not tries:
            print("No host is online. Waiting for one, to size the last task by it.", flush=True)
        time.sleep(0.5)


def submit(folder, shards=40, memory=None, memory_up_to=None):
    if memory is None or memory_up_to is None:
        largest = largest_memory()
        memory, memory_up_to = memory or largest * 3 // 4, memory_up_to or largest
    last = find_repeats.s(folder).set(resources={"memory": memory}, memory_up_to=memory_up_to)
    result = chord(fingerprint.s(folder, shard, shards) for shard in range(shards))(last)
    return [*result.parent.results, result]


def report(results):
    found = results[-1]
    too_small = "".join(
        f"The last task outgrew {attempt.resources['memory'] / 1e6:.0f} MB, and ran again\n"
        for attempt in allot.why(found["id"]).attempts
        if attempt.outcome == "oom"
    )
    return (
        f"Hashed {found['files']} files in {len(results) - 1} light tasks; "
        f"copies of another file: {found['copies']}\n"
        f"{found['repeated']} of {found['passages']} {LINES}-line passages are in several files\n"
        f"{too_small}The last task held {found['memory'] / 1e6:.0f} MB on {found['host']}"
    )
