"""Job 4: many light tasks hash the files, then one big one finds the passages they repeat."""

import hashlib
from collections import defaultdict
from pathlib import Path

from celery import chord

from app import corpus
from app.celery import app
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


@app.task(resources={"memory": "1GB"})
def find_repeats(fingerprints, folder):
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
        "host": current_lease().host,
        "memory": current_lease().resources["memory"],
    }


def submit(folder, shards=40, memory=None, memory_up_to=None):
    last = find_repeats.s(folder).set(resources={"memory": memory}, memory_up_to=memory_up_to)
    result = chord(fingerprint.s(folder, shard, shards) for shard in range(shards))(last)
    return [*result.parent.results, result]


def report(results):
    found = results[-1]
    return (
        f"Hashed {found['files']} files in {len(results) - 1} light tasks; "
        f"copies of another file: {found['copies']}\n"
        f"{found['repeated']} of {found['passages']} {LINES}-line passages are in several files\n"
        f"The last task held {found['memory'] / 1e6:.0f} MB on {found['host']}"
    )
