"""The sending side: turns a Celery call into a request, and parks it in the ledger."""
