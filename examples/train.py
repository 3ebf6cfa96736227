"""Seeded PyTorch training that Moorage can move. It ends with the same weights however often it is moved."""

import argparse
import hashlib
import os
import time

import torch
from torch import nn

from moorage_handoff import Handoff

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--step-seconds", type=float, default=0, help="make each step last at least this long")
parser.add_argument("--width", type=int, default=256)
options = parser.parse_args()

# Without these, even two unmoved runs can differ.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.use_deterministic_algorithms(True)
torch.set_num_threads(1)
torch.manual_seed(0)

width, device = options.width, options.device
teacher = torch.randn(32, 10, device=device)
layers = [nn.Linear(32, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)]
model = nn.Sequential(*layers, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
batches = torch.Generator().manual_seed(1)

handoff = Handoff(model=model, optimizer=optimizer, scheduler=scheduler, batches=batches)
for step in handoff.steps(options.steps):
    started = time.monotonic()
    inputs = torch.randn(64, 32, generator=batches).to(device)
    loss = nn.functional.mse_loss(model(inputs), inputs @ teacher)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.6f}", flush=True)
    time.sleep(max(0, started + options.step_seconds - time.monotonic()))

digest = hashlib.sha256()
for tensor in model.state_dict().values():
    digest.update(tensor.cpu().numpy().tobytes())
print("weights", digest.hexdigest())
