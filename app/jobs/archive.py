"""Job 1: compress a folder in shards, never two at once on a host."""

import tarfile
from collections import Counter
from pathlib import Path

from app import corpus
from app.celery import app
from celery_allot import current_lease

HOSTS = {"a": {}, "b": {}, "c": {}}


@app.task(one_per_host=True)
def compress(folder, shard, shards):
    path = corpus.output() / f"shard-{shard + 1}-of-{shards}.tar.xz"
    with tarfile.open(path, "w:xz") as archive:
        for name in corpus.shard(folder, shard, shards):
            archive.add(Path(folder, name), name)
        members = archive.getmembers()
    return {
        "host": current_lease().host,
        "archive": str(path),
        "files": len(members),
        "before": sum(member.size for member in members),
        "after": path.stat().st_size,
    }


def submit(folder, shards=12):
    return [compress.delay(folder, shard, shards) for shard in range(shards)]


def report(archives):
    files, before, after = (sum(a[key] for a in archives) for key in ("files", "before", "after"))
    hosts = sorted(Counter(archive["host"] for archive in archives).items())
    return (
        f"Compressed {files} files from {before / 1e6:.1f} MB to {after / 1e6:.1f} MB, "
        f"in {Path(archives[0]['archive']).parent}\n"
        f"Archives by host: {', '.join(f'{host} {count}' for host, count in hosts)}"
    )
