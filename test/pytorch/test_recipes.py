"""The libraries that people compile through, and what a first call tells them."""

import copy
import os
import subprocess
import sys
import warnings

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import cg_mlir
from cg_mlir._torch.run import devices
from eager import counting, strict

STRICT = {"backend": "cg", "options": {"strict": True}}


def make_llama(device):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=90, initializer_range=0.3, **sizes, **heads)
    return transformers.LlamaForCausalLM(config).eval().to(device)


def generate(model, **settings):
    prompt = torch.arange(5, 12, device=model.device)[None]
    settings |= {"do_sample": False, "max_new_tokens": 8, "eos_token_id": None}
    return model.generate(prompt, **settings).tolist()


def test_generate_with_a_compile_config(device):
    model, config = make_llama(device), transformers.CompileConfig(backend="cg")
    # Otherwise transformers compiles only on accelerators.
    config._compile_all_devices = True
    want = generate(model)
    with counting() as count:
        assert generate(model, cache_implementation="static", compile_config=config) == want
    assert (count.launches, count.fallbacks) == (7, 0)


def test_generate_with_the_default_cache(device):
    model = make_llama(device)
    want = generate(model)
    model.forward = torch.compile(model.forward, **STRICT)
    for _ in range(2):
        with counting() as count:
            assert generate(model) == want
        assert count.launches == 8
    assert count.compilations == 0


def test_regions_share_one_compilation(device):
    model, tokens = make_llama(device), torch.randint(90, (2, 9), device=device)
    want = model(tokens, use_cache=False).logits
    for layer in model.model.layers:
        layer.compile(**STRICT)
    with counting() as count:
        assert_close(model(tokens, use_cache=False).logits, want, atol=1e-4, rtol=1e-4)
    assert (count.launches, count.compilations) == (2, 1)


def assert_trained_alike(train, model):
    twin, first = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    with torch.enable_grad():
        train(twin)
        model.compile(**STRICT)
        with counting() as count:
            train(model)
    assert count.launches >= 6
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-4, rtol=1e-3)
    assert any(
        (value.cpu() - first[name].cpu()).abs().max() > 0.01
        for name, value in twin.state_dict().items()
    )


@pytest.mark.parametrize("has_adapters", [False, True], ids=["whole", "peft"])
def test_the_trainer(device, tmp_path, has_adapters):
    pytest.importorskip("accelerate").state.AcceleratorState._reset_state(True)
    model, rows = (
        make_llama(device),
        [{"input_ids": x, "labels": x} for x in torch.randint(90, (6, 9))],
    )
    if has_adapters:
        peft = pytest.importorskip("peft")
        config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", init_lora_weights=False)
        model = peft.get_peft_model(model, config)
    settings = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=2, num_train_epochs=1, optim="sgd", learning_rate=0.5,
        save_strategy="no", report_to="none", use_cpu=device == "cpu",
    )  # fmt: skip
    assert_trained_alike(
        lambda x: transformers.Trainer(x, settings, train_dataset=rows).train(), model
    )


def test_a_plan_swaps_adapters_by_name(device, tmp_path):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(make_llama(device), peft.LoraConfig(r=4)).eval()
    tokens = torch.randint(90, (1, 9), device=device)
    cg_mlir.export(model, (tokens,), tmp_path / "lora.cg", kwargs={"use_cache": False})
    plan = cg_mlir.load(tmp_path / "lora.cg")
    before = plan(tokens, use_cache=False).logits
    plan.weights.update(
        {name: x.normal_() for name, x in model.named_parameters() if "lora" in name}
    )
    after = plan(tokens, use_cache=False).logits
    assert_close(after, model(tokens, use_cache=False).logits, atol=1e-3, rtol=1e-3)
    assert (after - before).abs().max() > 0.1


def test_lightning(device):
    lightning = pytest.importorskip("lightning")

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 5))

        def forward(self, x):
            return self.layers(x)

        def training_step(self, x):
            return (self(x) - x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.3)

    rows = torch.utils.data.DataLoader(torch.randn(12, 5), batch_size=4)
    settings = {"accelerator": device, "devices": 1, "max_epochs": 1, "barebones": True}
    assert_trained_alike(lambda x: lightning.Trainer(**settings).fit(x, rows), Regression())


def test_diffusers(device):
    diffusers = pytest.importorskip("diffusers")
    unet = diffusers.UNet2DModel(
        8, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    pipeline = diffusers.DDIMPipeline(unet.eval(), diffusers.DDIMScheduler()).to(device)

    def draw():
        generator = torch.Generator().manual_seed(0)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return pipeline(generator=generator, num_inference_steps=3, output_type="np").images

    want = draw()
    pipeline.unet.compile(**STRICT)
    for _ in range(2):
        with counting() as count:
            assert_close(draw(), want, atol=5e-3, rtol=0)
    assert (count.launches, count.compilations) == (3, 0)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("is_inside", [False, True])
def test_the_user_is_told_that_an_rnn_is_not_compiled(device, kind, is_inside):
    rnn, x = kind(4, 4).to(device), torch.randn(3, 2, 4, device=device)
    function = (lambda x: rnn(x.sin())) if is_inside else rnn
    with pytest.warns(cg_mlir.FallbackWarning, match="nn.LSTM.*test_recipes.py.*nothing of it"):
        assert_close(torch.compile(function, backend="cg")(x), function(x), atol=1e-3, rtol=0)
    torch.compiler.reset()
    with warnings.catch_warnings(action="error", category=cg_mlir.FallbackWarning):
        torch.compile(function, backend="eager")(x)


def test_beside_a_gpu_pytorch_runs_a_graph_of_cpu_tensors(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    x = torch.randn(4, requires_grad=True)
    with (
        torch.enable_grad(),
        counting() as count,
        pytest.warns(cg_mlir.FallbackWarning, match="on the CPU"),
    ):
        torch.compile(lambda x: x.sin().sum(), backend="cg")(x).backward()
    assert_close(x.grad, x.cos())
    assert (count.launches, count.compilations) == (0, 0)
    with counting() as count:
        strict(lambda x: x.cos())(x)
    assert count.launches == 1


def test_the_profiler_names_calls(device, tmp_path):
    def wave(x):
        return x.sin().sum()

    x = torch.randn(4, device=device, requires_grad=True)
    cg_mlir.export({"ripple": wave}, {"ripple": (x,)}, tmp_path / "wave.cg")
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.enable_grad(), torch.profiler.profile(activities=activities) as profile:
        strict(wave)(x).backward()
        cg_mlir.load(tmp_path / "wave.cg")(x)
    names = {event.name for event in profile.events() if event.name.startswith("cg: ")}
    assert names == {"cg: ripple", f"cg: {wave.__qualname__}", f"cg: {wave.__qualname__}, backward"}


CARRYING = """
import pathlib, sys, torch
file = pathlib.Path(sys.argv[1])
if file.exists():
    torch.compiler.load_cache_artifacts(file.read_bytes())
for function in (lambda x: x.sin() + 1, lambda x: x.cos() + 1):
    result = torch.compile(function, backend="cg", options={"strict": True})(torch.zeros(3))
file.write_bytes(torch.compiler.save_cache_artifacts()[0])
import cg_mlir
print(result.sum().item(), cg_mlir.stats().compilations)
"""


def test_cache_artifacts_carry_plans_and_the_host_device_is_mentioned_once(tmp_path):
    for machine, printed in (("first", "6.0 2"), ("second", "6.0 0"), ("third", "6.0 0")):
        caches = dict.fromkeys(("CG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path / machine))
        run = subprocess.run(
            [sys.executable, "-c", CARRYING, tmp_path / "artifacts"],
            env=os.environ | caches | {"CG_CACHE_MB": "64", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True, text=True, check=True,
        )  # fmt: skip
        assert run.stdout.strip() == printed
        assert run.stderr.count("That is for testing") == 1
