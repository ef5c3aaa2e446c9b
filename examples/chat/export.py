"""Exports a language model as one plan, with the entries `prefill`, `decode` and `reply`."""

import argparse
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, StaticCache

import cg_mlir

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sample(logits: Tensor, settings: Tensor, top_k: int) -> Tensor:
    """`settings` holds the temperature, which is 0 for the likeliest token, and top-p."""
    temperature, top_p = settings
    best, tokens = logits.float().topk(top_k)
    chances = (best / temperature.clamp(min=1e-6)).softmax(-1)
    chances = chances.masked_fill(chances.cumsum(-1) - chances > top_p, 0)
    drawn = tokens.gather(-1, torch.multinomial(chances, 1))
    return torch.where(temperature > 0, drawn, logits.argmax(-1, keepdim=True))


class Chat:
    """The plan holds the model's weights once. Its state is the cache, which the entries update."""

    def __init__(self, model: Any, context: int, top_k: int = 50) -> None:
        self.model, self.context, self.top_k = model, context, top_k
        self.stop = torch.tensor(model.generation_config.eos_token_id, device=model.device)
        self.cache = StaticCache(model.config, context)
        with torch.no_grad():
            # The cache allocates its tensors in its first call.
            self.predict(torch.zeros(1, 1, dtype=torch.int64, device=model.device))
        self.cache.reset()

    def predict(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, past_key_values=self.cache, logits_to_keep=1).logits[:, -1]

    def step(self, tokens: Tensor, settings: Tensor) -> Tensor:
        """Adds the tokens to the conversation, and gives the next one."""
        return sample(self.predict(tokens), settings, self.top_k)

    def reply(self, tokens: Tensor, settings: Tensor, limit: Tensor) -> tuple[Tensor, Tensor]:
        """Gives a whole reply, and its length. Its last token is not yet in the conversation."""
        places = torch.arange(self.context, device=tokens.device)

        def goes_on(token: Tensor, count: Tensor, _reply: Tensor) -> Tensor:
            has_room = self.cache.get_seq_length() < self.context
            return (token != self.stop).all() & (count < limit) & has_room

        def add_token(token: Tensor, count: Tensor, reply: Tensor) -> tuple[Tensor, ...]:
            token = self.step(token, settings)
            return token, count + 1, torch.where(places == count, token[0], reply)

        token = self.step(tokens, settings)
        first = token, torch.ones_like(limit), torch.where(places == 0, token[0], 0)
        _, count, reply = torch.while_loop(goes_on, add_token, first)
        return reply, count


def export(model: Any, path: str, context: int) -> None:
    chat, device = Chat(model.eval(), context), model.device
    prompt = torch.zeros(1, min(32, context // 2), dtype=torch.int64, device=device)
    settings, limit = torch.ones(2, device=device), torch.tensor(1, device=device)
    shapes = {"tokens": {1: torch.export.Dim("length", min=2, max=context - 1)}}
    cg_mlir.export(
        {"prefill": chat.step, "decode": chat.step, "reply": chat.reply},
        {
            "prefill": (prompt, settings),
            "decode": (prompt[:, :1], settings),
            "reply": (prompt, settings, limit),
        },
        path,
        dynamic_shapes={"prefill": shapes, "reply": shapes},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan")
    parser.add_argument(
        "--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder"
    )
    parser.add_argument("--context", type=int, default=1024, help="a conversation's most tokens")
    parser.add_argument("--dtype", default="bfloat16")
    arguments = parser.parse_args()
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    export(
        model.to("cuda" if torch.cuda.is_available() else "cpu"), arguments.plan, arguments.context
    )
