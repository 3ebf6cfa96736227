"""Data-parallel training over gloo. It goes on to its last steps once a file named `finish` exists."""

import hashlib
import os
import time

import torch
from torch import distributed, nn

from moorage_handoff import Handoff

torch.set_num_threads(1)
rank = int(os.environ["RANK"])
store = f"file://{os.getcwd()}/{os.environ['NAME']}.store"
distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(64, 512), nn.Dropout(), nn.Linear(512, 1))
)
optimizer = torch.optim.Adam(model.parameters())
# DDP regroups its gradients after a process's first pass, which changes the order of their sums.
model(torch.zeros(8, 64)).sum().backward()

for step in Handoff(model=model, optimizer=optimizer).steps(300):
    optimizer.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    optimizer.step()
    print("step", step)
    if not os.path.exists("finish"):
        time.sleep(0.2)

print(
    "weights", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest()
)
distributed.destroy_process_group()
