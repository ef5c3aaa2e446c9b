"""Exports a sentence encoder as one plan, for batches of any shape."""

import argparse
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from transformers import AutoModel

import cg_mlir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plan")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
model: Any = AutoModel.from_pretrained(arguments.model).eval().to(device)


def embed(tokens: Tensor, mask: Tensor) -> Tensor:
    states = model(tokens, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


example = torch.ones(8, 32, dtype=torch.int64, device=device)
shape = {0: Dim("batch", max=256), 1: Dim("length", min=2, max=256)}
cg_mlir.export(embed, (example, example), arguments.plan, dynamic_shapes=(shape, shape))
