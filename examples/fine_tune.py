"""Fine-tunes a language model on the lines of a text file. Each step is one launch."""

import argparse
import random
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import cg_mlir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("output", type=Path, help="a folder for the tuned model")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--rate", type=float, default=1e-4)
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
lines = [line for line in arguments.text.read_text("utf-8-sig").splitlines() if line.strip()]
tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
optimizer = torch.optim.AdamW(model.to(device).train().parameters(), arguments.rate)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)


@cg_mlir.compile_step
def step(tokens: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        loss = model(tokens, labels=labels, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


for number in range(arguments.steps):
    chosen = random.choices(lines, k=arguments.batch)
    batch = tokenizer(
        chosen,
        padding=True,
        padding_side="right",
        truncation=True,
        max_length=256,
        return_tensors="pt",
    )
    tokens = batch.input_ids.to(device)
    loss = step(tokens, tokens.masked_fill(batch.attention_mask.to(device) == 0, -100))
    schedule.step()
    print(f"step {number}: loss {loss.item():.3f}")
model.save_pretrained(arguments.output)
tokenizer.save_pretrained(arguments.output)
