"""Times the exported chat of examples/chat beside `generate` with `reduce-overhead`.

It needs a GPU. The model has the sizes of Llama-3.2-1B, and random weights.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import cg_mlir

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from chat.export import export

PROMPT, REPLY, CONTEXT = 32, 128, 256
FIRST_TOKEN = """
import sys, numpy, cg_mlir
tokens, settings = numpy.ones((1, 32), "int64"), numpy.array([0.7, 0.9], "float32")
print(cg_mlir.load(sys.argv[1])["prefill"](tokens, settings), flush=True)
"""


def build() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16,
        num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True,
    )  # fmt: skip
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # No token stops a reply, so all have the same length.
    model.generation_config.eos_token_id = config.vocab_size
    return model.eval()


def measure_rate(reply: Callable[[], int]) -> float:
    """Tokens a second, with the prompt's time."""
    rates = []
    for _ in range(7):
        start = time.perf_counter()
        rates.append(reply() / (time.perf_counter() - start))
    return statistics.median(rates[2:])


def time_first_token(command: list[Any]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        assert process.stdout.readline()
        return time.perf_counter() - start


@torch.no_grad()
def main(folder: Path) -> None:
    model, path = build(), folder / "chat.cg"
    export(model, str(path), CONTEXT)
    plan, prompt = cg_mlir.load(path), torch.randint(1000, (1, PROMPT), device="cuda")
    settings, limit = torch.tensor([0.7, 0.9], device="cuda"), torch.tensor(REPLY, device="cuda")

    def reply() -> int:
        plan.reset()
        return int(plan["reply"](prompt, settings, limit)[1])

    def decode() -> int:
        plan.reset()
        token = plan["prefill"](prompt, settings)
        for _ in range(REPLY - 1):
            int(token)
            token = plan["decode"](token, settings)
        int(token)
        return REPLY

    def generate() -> int:
        tokens = model.generate(
            prompt, max_new_tokens=REPLY, do_sample=True, temperature=0.7, top_p=0.9, top_k=50,
            cache_implementation="static", pad_token_id=0,
            compile_config=transformers.CompileConfig(mode="reduce-overhead"),
        )  # fmt: skip
        return len(tokens[0].tolist()) - PROMPT

    for system in (reply, decode, generate):
        print(f"{system.__name__}: {measure_rate(system):.0f} tokens a second", flush=True)
    seconds = [time_first_token([sys.executable, "-c", FIRST_TOKEN, path]) for _ in range(3)]
    print("Seconds from a process's start to its first token:", *(f"{x:.2f}" for x in seconds))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
