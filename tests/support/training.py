"""A gang that sums a tensor with torch.distributed."""

from datetime import timedelta

import torch
import torch.distributed as dist
from celery import Celery

from celery_allot import Allot, current_lease

app = Celery("training", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1")
allot = Allot(app)


@app.task(name="training.all_reduce", resources={"cpu": 1}, shared=False)
def all_reduce(value):
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    try:
        tensor = torch.tensor([value, dist.get_rank()])
        dist.all_reduce(tensor)
        return [current_lease().host, tensor.tolist()]
    finally:
        dist.destroy_process_group()
