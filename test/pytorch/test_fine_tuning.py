"""A pretrained model learns which page of the docs a sentence is from, along eager's loss curve."""

import copy
import random
from pathlib import Path

import pytest
import torch

import cg_mlir
from eager import counting

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PAGES = ("pipeline", "pytorch", "runtime", "torch-mlir")
STEPS, BATCH = 200, 16


def read_batches(tokenizer, device):
    """Each is padded to its longest sentence, so that their shapes differ."""
    docs = Path(__file__).parents[2] / "docs"
    examples = [
        (sentence, label)
        for label, page in enumerate(PAGES)
        for sentence in " ".join((docs / f"{page}.md").read_text().split()).split(". ")
    ]
    rng = random.Random(0)
    for _ in range(STEPS):
        sentences, labels = zip(*rng.sample(examples, BATCH), strict=True)
        tokens = tokenizer(
            sentences, padding=True, truncation=True, max_length=64, return_tensors="pt"
        )
        yield (
            tokens.input_ids.to(device),
            tokens.attention_mask.to(device),
            torch.tensor(labels, device=device),
        )


def train(model, batches, compile_step):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-4, total_steps=STEPS)

    @compile_step
    def step(ids, mask, labels):
        optimizer.zero_grad()
        loss = model(ids, attention_mask=mask, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    losses = []
    for batch in batches:
        losses.append(step(*batch))
        schedule.step()
    return torch.stack(losses)


@pytest.mark.slow
@torch.enable_grad()
def test_two_hundred_steps_follow_eager(cuda):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(PAGES), hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    model = model.to(cuda, torch.float32).train()
    batches = list(read_batches(transformers.AutoTokenizer.from_pretrained(MODEL), cuda))
    want = train(copy.deepcopy(model), batches, lambda step: step)
    with counting() as count:
        got = train(model, batches, cg_mlir.compile_step(options={"strict": True}))
    fall, gap = want[:10].mean() - want[-10:].mean(), (got - want).abs().max()
    print(f"the loss falls from {want[0]:.3f} by {fall:.3f}, and cg strays by {gap:.1e}; {count}")
    assert count.launches == STEPS
    assert fall > want[0] / 2
    assert gap < fall / 50
