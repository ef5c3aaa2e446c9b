"""Whole models, as torch-mlir writes them."""

import numpy as np
import pytest
import torch
import torchvision
import transformers
from torch import nn

from support import CG_RUN, MODEL_NAMES, MODELS, execute, relative_error, translate


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_saved_model_is_one_graph_launch(name, device, tmp_path):
    stats = execute(
        *CG_RUN, MODELS / f"{name}.mlir", "--input", MODELS / f"{name}.input.npy",
        "--output", tmp_path / "y.npy", "--device", "cuda" if device.chip else "host", "--stats",
    )  # fmt: skip
    assert "graph launches: 1\n" in stats
    assert (
        relative_error(np.load(tmp_path / "y.npy"), np.load(MODELS / f"{name}.expected.npy")) < 1e-4
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_saved_plan_gives_the_same_bits_in_any_order_of_nodes(name, tmp_path):
    plan = translate(MODELS / f"{name}.mlir", "--cg-to-plan", tmp_path / "model.cg")
    results = []
    for seed in range(3):
        execute(
            *CG_RUN,
            plan,
            "--input",
            MODELS / f"{name}.input.npy",
            "--output",
            tmp_path / "y.npy",
            "--check",
            seed,
        )
        results.append(np.load(tmp_path / "y.npy"))
        np.testing.assert_array_equal(results[-1], results[0])
    assert relative_error(results[0], np.load(MODELS / f"{name}.expected.npy")) < 1e-4


class Logits(nn.Module):
    def __init__(self, **config):
        super().__init__()
        self.model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(use_cache=False, **config)
        )

    def forward(self, tokens):
        return self.model(tokens).logits


def with_random_statistics(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    return model


def check_f32(run, model, example):
    (got,) = run.load(run.export(model.eval(), [example]))(example)
    error = relative_error(got, model(example))
    print(f"{run.info.node_count} nodes, {run.info.pool_size} bytes of pool, error {error:.1e}")
    assert error < 1e-4
    assert run.program.stats.launches == 1


@pytest.mark.parametrize(("attention", "batch"), [("sdpa", 1), ("eager", 2)])
def test_small_gpt2(run, attention, batch):
    model = Logits(
        n_layer=2,
        n_embd=48,
        n_head=4,
        vocab_size=211,
        n_positions=32,
        attn_implementation=attention,
    )
    check_f32(run, model, torch.randint(211, (batch, 19)))


def test_small_mobilenet(run):
    model = torchvision.models.mobilenet_v2(
        width_mult=0.25, num_classes=7, inverted_residual_setting=[[1, 16, 1, 1], [4, 24, 2, 2]]
    )
    model.features[-1], model.classifier = nn.Identity(), nn.Linear(8, 7)
    check_f32(run, with_random_statistics(model), torch.randn(2, 3, 33, 31))


@pytest.mark.slow
def test_full_gpt2(run):
    check_f32(run, Logits(), torch.randint(50257, (1, 64)))


@pytest.mark.slow
def test_full_resnet18(run):
    check_f32(
        run, with_random_statistics(torchvision.models.resnet18()), torch.randn(2, 3, 224, 224)
    )
