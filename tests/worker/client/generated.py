"""Runs a counter, a lock and a queue through the client that openapi-python-client generated as `weir_client`."""

import os

from weir_client import AuthenticatedClient
from weir_client.api.counters import add_to_counter, get_totals
from weir_client.api.locks import acquire_lock, release_lock
from weir_client.api.queues import ack_jobs, claim_jobs, enqueue
from weir_client.models import AckRequest, AcquireRequest, AddRequest, ClaimRequest, EnqueueRequest, HolderRequest

client = AuthenticatedClient(base_url=os.environ["WEIR_URL"] + "/_weir/v1", token=os.environ["WEIR_API_KEY"])

add_to_counter.sync("views", client=client, body=AddRequest(key="a", by=2))
add_to_counter.sync("views", client=client, body=[AddRequest(key="a")])
print(get_totals.sync("views", client=client, key=["a"]).values["a"])

door = AcquireRequest(key="door", ttl_ms=60_000)
lease = acquire_lock.sync(client=client, body=door)
print(acquire_lock.sync(client=client, body=door).status)
print(release_lock.sync(client=client, body=HolderRequest(key="door", owner=lease.owner)).released)

added = enqueue.sync("mail", client=client, body=EnqueueRequest(payload={"to": "ada"}))
[job] = claim_jobs.sync("mail", client=client, body=ClaimRequest()).jobs
print(job.id == added.id, job.payload["to"])
print(ack_jobs.sync("mail", client=client, body=AckRequest(receipt=job.receipt)).outcome)
