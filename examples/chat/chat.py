"""Chats with the plan that export.py wrote, a line of standard input at a time. Each reply
is one launch."""

import argparse
import sys

import numpy as np
from transformers import AutoTokenizer

import cg_mlir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plan")
parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--temperature", type=float, default=0.7)
parser.add_argument("--top-p", type=float, default=0.9)
parser.add_argument("--limit", type=int, default=200, help="a reply's most tokens")
arguments = parser.parse_args()

plan, tokenizer = cg_mlir.load(arguments.plan), AutoTokenizer.from_pretrained(arguments.tokenizer)
settings = np.array([arguments.temperature, arguments.top_p], np.float32)
messages: list[dict[str, str]] = []
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    if len(prompt) not in plan["reply"].sizes["length"]:
        sys.exit("The conversation is longer than the plan's context.")
    plan.reset()
    reply, length = plan["reply"](np.array([prompt]), settings, np.array(arguments.limit))
    text = tokenizer.decode(reply[:length], skip_special_tokens=True)
    messages.append({"role": "assistant", "content": text})
    print(text, flush=True)
