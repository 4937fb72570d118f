"""What about a Redis server's set-up puts the ledger at risk."""

from celery_allot.ledger.client import Client


def eviction(client: Client) -> tuple[str, bool] | None:
    """What eviction could do to the ledger, and whether that rules the server out."""
    client.command("PING")
    policy = client.server.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return None
    start = f"The ledger's Redis at {client.address} has maxmemory-policy {policy}, so"
    advice = "Set maxmemory-policy to noeviction, or point allot_url at another Redis."
    if policy.startswith("allkeys"):
        return f"{start} it may delete leases and waiting tasks. {advice}", True
    return f"{start} under memory pressure a resent task may run twice. {advice}", False
