"""What format1/exported.cg was exported from. Neither may change."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = torch.arange(32.0).cos().view(4, 2, 2, 2)
        self.matrix = torch.arange(144.0).sin().view(9, 16)
        self.total = torch.zeros(16)

    def forward(self, x, *, rows):
        y = (F.conv2d(x, self.filter).view(-1, 9) @ self.matrix).softmax(1)
        self.total.add_(y.sum(0))
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (y[rows],))
        _, chosen = torch.while_loop(
            lambda n, _: n < 3, lambda n, z: (n + 1, z * z), (rows[1], chosen)
        )
        return {"chosen": chosen, "total": self.total, "noise": torch.rand_like(y)}
