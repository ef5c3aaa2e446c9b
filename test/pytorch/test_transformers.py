"""Hugging Face models under `strict`: small, full-size with random weights, and pretrained."""

import pytest
import torch
import transformers
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import cg_mlir
from eager import counting, strict

ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}


def tokens(length):
    return torch.randint(5, 1000, (2, length))


def text(_config):
    mask = torch.ones(2, 13, dtype=torch.long)
    mask[1, 9:] = 0
    return {"input_ids": tokens(13), "attention_mask": mask}


def decoder():
    # Dynamo cannot trace how these models create a cache.
    return {"decoder_input_ids": tokens(5), "use_cache": False}


def speech(config):
    features = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    return {"input_features": features, **decoder()}


# The class, the settings that make it small, and its inputs.
MODELS = {
    "openai-community/gpt2": ("GPT2LMHeadModel", {"n_embd": 32, "n_layer": 2, "n_head": 4}, text),
    "google-bert/bert-base-uncased": ("BertModel", ENCODER, text),
    "google-t5/t5-small": (
        "T5ForConditionalGeneration",
        {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4},
        lambda config: {**text(config), **decoder()},
    ),
    "google/vit-base-patch16-224": (
        "ViTForImageClassification",
        {**ENCODER, "image_size": 48},
        lambda config: {"pixel_values": torch.randn(2, 3, config.image_size, config.image_size)},
    ),
    "openai/whisper-tiny": (
        "WhisperForConditionalGeneration",
        {
            "d_model": 48,
            "encoder_layers": 2,
            "decoder_layers": 2,
            "encoder_ffn_dim": 64,
            "decoder_ffn_dim": 64,
            "max_source_positions": 20,
        },
        speech,
    ),
}


def build(name, size, device):
    kind = getattr(transformers, MODELS[name][0])
    if size == "pretrained":
        if device == "cuda":
            pytest.skip("pretrained weights are tested on the host device")
        return kind.from_pretrained(name).eval()
    if size == "full" and device == "cpu":
        pytest.skip("random full-size weights are tested on a GPU")
    return kind(kind.config_class(**(MODELS[name][1] if size == "small" else {}))).eval().to(device)


SIZES = ["small", "full", pytest.param("pretrained", marks=pytest.mark.slow)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_eager(name, size, device):
    model = build(name, size, device)
    inputs = tree_map_only(torch.Tensor, lambda x: x.to(device), MODELS[name][2](model.config))
    compiled = torch.compile(model, backend="cg", options={"strict": True})
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        # Long attention is a foreign call, which the first call runs between pieces of the graph.
        for _ in range(3 if size == "full" else 1):
            with counting() as count:
                got = compiled(**inputs)
        want = model(**inputs)
    assert (count.launches, count.fallbacks) == (1, 0)
    for own, eager in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(eager, torch.Tensor):
            assert (own.dtype, own.stride()) == (eager.dtype, eager.stride())
            assert (own - eager).norm() < 1e-4 * eager.norm()


@pytest.mark.parametrize("size", SIZES)
def test_greedy_generation_with_a_static_cache(size, device):
    model = build("openai-community/gpt2", size, device)
    if size != "pretrained":
        # With small tied weights, every token would predict itself.
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    prompt = torch.tensor([[464, 3139, 286, 4881, 318]], device=device)
    settings = {
        "max_new_tokens": 12,
        "do_sample": False,
        "cache_implementation": "static",
        "disable_compile": True,
        "pad_token_id": 0,
    }
    want = model.generate(prompt, **settings)
    assert len(set(want[0, 5:].tolist())) > 3
    model.forward = torch.compile(model.forward, backend="cg", options={"strict": True})
    for _ in range(2):
        with counting() as count:
            assert model.generate(prompt, **settings).tolist() == want.tolist()
        assert (count.launches, count.fallbacks) == (12, 0)
    assert count.compilations == 0


@pytest.mark.parametrize("needs_gradients", [False, True])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_gpt2_on_one_token_under_autocast(attention, needs_gradients, device):
    """Recording this fails, since the attention builds its mask value on the host."""
    small = MODELS["openai-community/gpt2"][1] if device == "cpu" else {}
    model = (
        transformers.GPT2Model(transformers.GPT2Config(attn_implementation=attention, **small))
        .eval()
        .to(device)
    )
    compiled, ids = strict(model), torch.tensor([[0]], device=device)
    with torch.set_grad_enabled(needs_gradients), torch.autocast(device, torch.float16):
        for _ in range(3):
            with counting() as count:
                got = compiled(ids).last_hidden_state
            assert count.launches == 1
            assert_close(got, model(ids).last_hidden_state, rtol=0.01, atol=0.01)
    cg_mlir.synchronize()
