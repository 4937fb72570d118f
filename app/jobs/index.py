"""Job 2: index words in memory (a quota on each host), then store them (a cap over all hosts)."""

import re
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

from app import corpus
from app.celery import app

HOSTS = {"a": {"big_ram": 1}, "b": {"big_ram": 2}, "c": {"big_ram": 3}}


@app.task(resources={"big_ram": 1})
def build(folder, shard, shards):
    names = corpus.shard(folder, shard, shards)
    postings = defaultdict(list)
    for number, name in enumerate(names):
        for word, uses in Counter(re.findall(r"[^\W\d]\w{2,}", corpus.text(folder, name))).items():
            postings[word].append((number, uses))
    files = [corpus.printable(f"{folder}/{name}") for name in names]
    return {"files": files, "postings": list(postings.items())}


@app.task(resources={"analytics_db": 1})
def store(index):
    path = corpus.output() / "index.sqlite"
    files = index["files"]
    rows = [(files[n], word, uses) for word, found in index["postings"] for n, uses in found]
    # No waiting for the lock: a second writer would fail at once with "database is locked".
    with closing(sqlite3.connect(path, timeout=0)) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS words (file, word, uses, PRIMARY KEY (file, word))"
            " WITHOUT ROWID"
        )
        db.executemany("DELETE FROM words WHERE file = ?", [(file,) for file in files])
        db.executemany("INSERT INTO words VALUES (?, ?, ?)", rows)
    return {"database": str(path), "files": len(files), "rows": len(rows)}


def submit(folder, shards=12):
    return [(build.s(folder, shard, shards) | store.s()).delay() for shard in range(shards)]


def report(stored):
    files, rows = (sum(part[key] for part in stored) for key in ("files", "rows"))
    return f"Indexed {files} files as {rows} rows, in {stored[0]['database']}"
