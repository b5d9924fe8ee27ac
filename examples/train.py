"""A few steps of training with the fused RMSNorm of norms.py: `kvet run examples/train.py`."""

import torch
from norms import rms_norm
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.linear = nn.Parameter(torch.ones(width)), nn.Linear(width, width)

    def forward(self, x):
        return x + self.linear(rms_norm(x, self.weight))


def main():
    model = nn.Sequential(Block(64), Block(64)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(3):
        batch = torch.randn(4, 16, 64, device="cuda")
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
