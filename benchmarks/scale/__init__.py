"""The ledger at scale: simulated hosts and senders, against the real scripts on a real Redis."""
