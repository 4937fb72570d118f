"""The map of every key. Each name follows the prefix
`<global_keyprefix><allot_namespace>:{<allot_namespace>}:`. schema/ describes the records.

A repair deletes the keys marked * and builds them again from the others.

meta                 hash    format: the version; seq: the last place given out; state: the rest;
                             journal<...>: the latest pulls: see lua/store/journal.lua
tasks                hash    submission -> task, gang, reservation or bundle, with its lease if any
messages             hash    submission -> the Celery message
ids                  hash    Celery task id -> its latest submission
buried:<batch>       set     tombstones: ended submissions that start with these characters; expires
done:<uid>           string  the same for one from the broker, with its hand-over; expires later
unique:<digest>    * zset    submission with this unique key -> when it was sent
parties            * hash    party -> the submission whose outcome its calls wait for
party:<party>      * zset    merged submission -> when it was sent; -1 once it is in the outbox
outcome:<party>      string  that outcome, until the last of them has it
groups             * set     the submissions that are gangs or reservations
forming              hash    gang -> the members sent so far
lines              * hash    line -> its shape, head, order, wait set and hold-back
line:<line>        * zset    submission -> place
inbox:<name>         list    the latest calls, on their way to their lines: see lua/store/inbox.lua
ranks:<...>        * zset    keys by their use, and their lines: see lua/scheduler/ranking.lua
use:<account>        string  what a key has used of a resource; expires once it is idle
holding            * hash    the lines that hold back
senders            * hash    what leases hold that may be waiting: see lua/scheduler/senders.lua
borrowers:<uid>    * set     the lines that would draw on this lender
wait_set:<name>    * zset    blocked line -> order
sizes:<name>       * zset    blocked line -> amount of the wait set's sizing label
index:<name>       * zset    wait set -> order of its oldest line; for a label, `@<host>` or `any`;
                             `@@<label>` for a limit that only some of a list of requests have
ties               * zset    the lines and delayed requests that have an `on_host`, by that
wakes              * zset    places still to be looked at
timers             * zset    <kind>:<id> -> when it is due; a repair keeps the revokes
labels               hash    label -> its spec as workers declare it, and what is set live
declared           * set     the labels that have a spec, as against the keys that are only set live
usage              * hash    <kind>:<label> -> used over all hosts, last order granted, hold-back
rate:<label>,
budget:<label>       zset    <token>[:<amount>] -> when that start began; '' -> minus their sum
throttles            hash    label -> how far it has reopened: see lua/limits/throttle.lua
sequence:<label>   * zset    request that has this ordered label, until it has ended -> place
hosts                hash    host -> quotas, use, workers, state and hold-back
names              * zset    every known host, by name
free:<label>       * zset    open host -> free amount; for `slots`, its load
capacity           * hash    label -> the sum of the open hosts' quotas
quotas               hash    host -> quotas set live; '' -> those set for patterns
drained              set     hosts that take no new grants
workers              hash    worker -> what it offers, and its last call
profiles           * hash    digest -> labels declared, and how many workers share it
knows:<digest>     * set     task:<name>, definition:<digest>, queue:<name> and label:<family>
review:<digest>:<n>  string  one worker of the profile reviews the lines; expires
affinity:<digest>  * string  where a key last ran, and what its set-up takes; expires
preemptible        * zset    host with preemptible leases -> the latest one's token
catalogue            hash    task name -> its description, for producers that lack the task
taken:<stream>       zset    queue -> how many of one sender's numbered calls workers took; expires
upload:<uid>         string  the start of a large message that a worker is putting back; expires
logged:<digest>      string  a worker has logged some calls that cannot run; expires
queue:<worker>     * list    submissions granted to it and not yet claimed
held:<worker>      * set     submissions that hold a lease there; `held:@<host>` for bundles,
                             and `held:@@` for `acquire`
wakeup:<name>        list    wakes a worker, a gang member or a holder; expires
dead:<worker>        string  tombstone of a worker; expires
unreported         * set     workers that have not reported since a restart or a repair
outbox             * zset    submission -> when its ending may be taken
outbox:<name>      * zset    the same, once a worker without that task has come across them
outboxes           * set     task:<name>, for each of those
runs                 hash    name of a run of allot.map -> its id
run:<id>             hash    its inputs and outcomes; expires once it has nothing to do
items:<id>           zset    its items that wait or have failed: see lua/store/items.lua
scaler               string  the one scaler that leads; expires
kept                 set     idle hosts that it still wants; expires
job_prefix           string  what the names of its jobs start with
corrupt              list    the last 100 items set aside: garbled records, and strays in a queue
repaired             list    the last 100 findings of repairs; expires
repair:<name>        any     the work of a repair or a migration, and revokes that wait for its end
history              list    ended attempts, newest first
totals:<...>         hash    their sums by minute, hour and day: see totals.py; expires
sized:<digest>       list    the memory that some calls with memory_up_to have needed; expires
failed, failed_...   any     the failed calls that are kept: see lua/store/failures.lua
replaying            string  the one replay that is sending some of them; expires
waiting            * hash    the families of a line's labels -> requests in line
waiting_keys       * hash    key -> requests in line
counters             hash    delayed, lost, died, oom, waited_ms, waited:<seconds> for buckets,
                             unfolded, failed_bytes and failed_dropped

One key has no hash tag: `<global_keyprefix><allot_namespace>:meta`, whose field `format` makes a
release of format 1 refuse the ledger.
"""

FORMAT = 3


class Keys:
    def __init__(self, namespace: str, global_prefix: str = "") -> None:
        self.outer = f"{global_prefix}{namespace}:"
        """What every key starts with. In format 1 a key's name came right after it."""
        self.prefix = f"{self.outer}{{{namespace}}}:"

    def __call__(self, *parts: str) -> str:
        return self.prefix + ":".join(parts)
