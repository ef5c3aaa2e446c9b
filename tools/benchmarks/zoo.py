"""Models as their libraries ship them, at the sizes that people run. Weights are random.

These show the breadth of cg's speed, and those in workloads.py its latency.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import Workload

LLAMA_1B = {
    "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
    "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
    "tie_word_embeddings": True, "max_position_embeddings": 16384,
}  # fmt: skip


def tokens(batch: int, length: int, device: str) -> Callable[[], tuple[Tensor]]:
    return lambda: (torch.randint(5, 30000, (batch, length), device=device),)


def normal(
    device: str, dtype: torch.dtype, *shapes: tuple[int, ...]
) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: tuple(torch.randn(shape, device=device).to(dtype) for shape in shapes)


def pretrained_like(kind: str, head: str, device: str, **config: object) -> nn.Module:
    import transformers

    with torch.device(device):
        return getattr(transformers, head).from_config(
            transformers.AutoConfig.for_model(kind, **config)
        )


def training(
    model: nn.Module, loss: Callable[..., Tensor], make_inputs: Callable, device: str
) -> Workload:
    def forward(*inputs: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            return loss(*inputs)

    weights = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-6, fused=True, capturable=device == "cuda")
    return Workload(forward, make_inputs, model, optimizer)


def decode(
    kind: str, config: dict, batch: int, context: int, device: str, edit: Callable | None = None
) -> Workload:
    """One step of transformers' own decoding, near the end of a static cache."""
    from transformers import StaticCache

    model = pretrained_like(kind, "AutoModelForCausalLM", device, **config).eval().bfloat16()
    if edit:
        edit(model)
    cache = StaticCache(model.config, max_cache_len=context)
    with torch.no_grad():
        model(*tokens(batch, 8, device)(), past_key_values=cache)
    for layer in cache.layers:
        layer.keys.normal_(), layer.values.normal_()

    def forward(ids: Tensor) -> Tensor:
        for layer in cache.layers:
            layer.cumulative_length.fill_(context - 2)
        return model(ids, past_key_values=cache).logits

    return Workload(forward, tokens(batch, 1, device), model)


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.scale = nn.Buffer(linear.weight.detach().abs().amax(1) / 127)
        self.weight = nn.Buffer(
            (linear.weight.detach() / self.scale[:, None]).round().clamp(-127, 127).to(torch.int8)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype)) * self.scale


class Int4Linear(nn.Module):
    """Two weights a byte, and a scale for each 128."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        groups = linear.weight.detach().unflatten(1, (-1, 128))
        self.scale = nn.Buffer(groups.abs().amax(2, keepdim=True) / 7)
        codes = ((groups / self.scale).round().clamp(-8, 7) + 8).to(torch.uint8)
        self.packed = nn.Buffer(codes[..., ::2] | (codes[..., 1::2] << 4))

    def forward(self, x: Tensor) -> Tensor:
        codes = torch.stack([self.packed & 15, self.packed >> 4], -1).flatten(2)
        return F.linear(x, ((codes.to(x.dtype) - 8) * self.scale).flatten(1))


def quantize(kind: type, model: nn.Module) -> None:
    for parent in list(model.model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, kind(child))


def llama_prefill(device: str) -> Workload:
    model = pretrained_like("llama", "AutoModelForCausalLM", device, **LLAMA_1B).eval().bfloat16()
    return Workload(
        lambda ids: model(ids, use_cache=False, logits_to_keep=1).logits,
        tokens(1, 2048, device),
        model,
    )


def sample_top_p(device: str) -> Workload:
    """The filter of nucleus sampling. The draw is left out, so that results compare."""

    def forward(logits: Tensor) -> Tensor:
        ordered, order = (logits / 0.7).sort(descending=True, stable=True)
        shares = ordered.softmax(-1)
        kept = shares * (shares.cumsum(-1) - shares < 0.9)
        return torch.zeros_like(kept).scatter(-1, order, kept / kept.sum(-1, keepdim=True))

    return Workload(forward, normal(device, torch.float32, (8, 128256)), nn.Module())


def encoder(kind: str, batch: int, length: int, device: str, **config: object) -> Workload:
    model = pretrained_like(kind, "AutoModel", device, **config).eval().half()
    mask = torch.arange(length, device=device) < torch.randint(
        length // 2, length, (batch, 1), device=device
    )
    return Workload(
        lambda ids: model(ids, attention_mask=mask.long())[0], tokens(batch, length, device), model
    )


def whisper_encoder(device: str) -> Workload:
    sizes = {
        "d_model": 768,
        "encoder_layers": 12,
        "encoder_attention_heads": 12,
        "encoder_ffn_dim": 3072,
        "decoder_attention_heads": 12,
    }
    model = pretrained_like("whisper", "AutoModel", device, **sizes).encoder.eval().half()
    return Workload(lambda mel: model(mel)[0], normal(device, torch.float16, (1, 80, 3000)), model)


def image_model(name: str) -> nn.Module:
    import timm

    model = timm.create_model(name)
    for each in model.parameters():
        if each.abs().max() < 1e-4:  # a branch that starts at zero would hide its errors
            nn.init.normal_(each, std=0.05)
    return model


def vision(name: str, batch: int, device: str, dtype: torch.dtype = torch.float16) -> Workload:
    model = image_model(name).eval().to(device, dtype)
    return Workload(
        lambda images: model(images), normal(device, dtype, (batch, 3, 224, 224)), model
    )


def vision_train(name: str, batch: int, device: str) -> Workload:
    model, labels = image_model(name).to(device), torch.randint(1000, (batch,), device=device)
    images = normal(device, torch.float32, (batch, 3, 224, 224))
    return training(model, lambda x: F.cross_entropy(model(x), labels), images, device)


def language_train(
    kind: str, head: str, batch: int, length: int, device: str, **config: object
) -> Workload:
    model = pretrained_like(kind, head, device, use_cache=False, **config)
    return training(
        model, lambda ids: model(ids, labels=ids).loss, tokens(batch, length, device), device
    )


def lora_train(device: str) -> Workload:
    from peft import LoraConfig, get_peft_model

    config = {**LLAMA_1B, "num_hidden_layers": 6, "use_cache": False}
    base = pretrained_like("llama", "AutoModelForCausalLM", device, **config).bfloat16()
    model = get_peft_model(
        base, LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    )
    return training(model, lambda ids: model(ids, labels=ids).loss, tokens(2, 512, device), device)


class DiffusionBlock(nn.Module):
    def __init__(self, before: int, after: int, attends: bool) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1)
        )
        self.second = nn.Sequential(
            nn.GroupNorm(32, after), nn.SiLU(), nn.Conv2d(after, after, 3, padding=1)
        )
        self.time, self.skip = nn.Linear(512, after), nn.Conv2d(before, after, 1)
        self.qkv = (
            nn.Sequential(nn.LayerNorm(after), nn.Linear(after, 3 * after)) if attends else None
        )

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        x = self.skip(x) + self.second(self.first(x) + self.time(F.silu(time))[..., None, None])
        if self.qkv is None:
            return x
        q, k, v = self.qkv(x.flatten(2).mT).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        return x + F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(4, 320, 3, padding=1), nn.Conv2d(320, 4, 3, padding=1)
        self.down = nn.ModuleList(
            DiffusionBlock(*each)
            for each in [(320, 320, False), (320, 640, True), (640, 1280, True)]
        )
        self.up = nn.ModuleList(
            DiffusionBlock(*each)
            for each in [(2560, 640, True), (1280, 320, True), (640, 320, False)]
        )

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1), time)
        return self.head(x)


def unet(device: str) -> Workload:
    model = UNet().eval().to(device).half()
    return Workload(
        lambda x, time: model(x, time),
        normal(device, torch.float16, (2, 4, 64, 64), (2, 512)),
        model,
    )


def recommender(device: str) -> Workload:
    tables = nn.ModuleList(nn.EmbeddingBag(100000, 64, mode="sum") for _ in range(26)).to(device)
    bottom = nn.Sequential(nn.Linear(13, 512), nn.ReLU(), nn.Linear(512, 64), nn.ReLU()).to(device)
    top = nn.Sequential(nn.Linear(64 + 351, 512), nn.ReLU(), nn.Linear(512, 1)).to(device)
    rows, columns = torch.tril_indices(27, 27, -1, device=device)

    def forward(dense: Tensor, ids: Tensor) -> Tensor:
        features = torch.stack(
            [bottom(dense), *(table(each) for table, each in zip(tables, ids, strict=True))], 1
        )
        return top(torch.cat([features[:, 0], (features @ features.mT)[:, rows, columns]], 1))

    return Workload(
        forward,
        lambda: (
            torch.randn(512, 13, device=device),
            torch.randint(100000, (26, 512, 8), device=device),
        ),
        nn.ModuleList([tables, bottom, top]),
    )


def graph_train(device: str) -> Workload:
    """Three rounds of message passing over 400,000 edges."""
    layers = nn.ModuleList(nn.Linear(256, 128) for _ in range(3)).to(device)
    source, target = torch.randint(40000, (2, 400000), device=device)

    def loss(x: Tensor) -> Tensor:
        for layer in layers:
            x = (
                layer(torch.cat([x, torch.zeros_like(x).index_add(0, target, x[source]) / 10], 1))
                .relu()
                .float()
            )
        return x.square().mean()

    return training(layers, loss, normal(device, torch.float32, (40000, 128)), device)


def policy_train(device: str) -> Workload:
    """A clipped policy-gradient step of a small network, which is all overhead."""
    model = nn.Sequential(
        nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 17)
    ).to(device)

    def loss(state: Tensor, action: Tensor, gain: Tensor) -> Tensor:
        mean, spread, value = model(state).split([8, 8, 1], 1)
        ratio = (
            torch.distributions.Normal(mean, spread.exp(), validate_args=False)
            .log_prob(action)
            .mean(1, True)
            .exp()
        )
        return (
            F.mse_loss(value, gain) - torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        )

    optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True, capturable=device == "cuda")
    return Workload(
        loss, normal(device, torch.float32, (256, 64), (256, 8), (256, 1)), model, optimizer
    )


def heat_stencil(device: str) -> Workload:
    def forward(u: Tensor) -> Tensor:
        for _ in range(20):
            u = u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)
        return u

    return Workload(forward, normal(device, torch.float32, (1024, 1024)), nn.Module())


MIXTURE = {
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "sliding_window": None,
}
SMALL_LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 6,
    "num_attention_heads": 16,
    "vocab_size": 32000,
}

ZOO: dict[str, Callable[[str], Workload]] = {
    "llama_b1": partial(decode, "llama", LLAMA_1B, 1, 1024),
    "llama_b16": partial(decode, "llama", LLAMA_1B, 16, 1024),
    "llama_long": partial(decode, "llama", LLAMA_1B, 1, 16384),
    "llama_int8": partial(decode, "llama", LLAMA_1B, 1, 1024, edit=partial(quantize, Int8Linear)),
    "llama_int4": partial(decode, "llama", LLAMA_1B, 1, 1024, edit=partial(quantize, Int4Linear)),
    "mixtral_b1": partial(decode, "mixtral", MIXTURE, 1, 1024),
    "llama_prefill": llama_prefill,
    "sample_top_p": sample_top_p,
    "bert_masked_b16": partial(encoder, "bert", 16, 384),
    "whisper_encoder": whisper_encoder,
    "vit_b64": partial(vision, "vit_base_patch16_224", 64),
    "swin_b16": partial(vision, "swin_tiny_patch4_window7_224", 16),
    "convnext_b32": partial(vision, "convnext_tiny", 32),
    "efficientnet_b64": partial(vision, "efficientnet_b0", 64),
    "resnet50_b64": partial(vision, "resnet50", 64),
    "resnet50_f32_b8": partial(vision, "resnet50", 8, dtype=torch.float32),
    "unet": unet,
    "recommender": recommender,
    "heat_stencil": heat_stencil,
    "bert_train": partial(
        language_train, "bert", "AutoModelForMaskedLM", 32, 128, num_hidden_layers=6
    ),
    "llama_train": partial(language_train, "llama", "AutoModelForCausalLM", 8, 1024, **SMALL_LLAMA),
    "lora_train": lora_train,
    "vit_train": partial(vision_train, "vit_small_patch16_224", 64),
    "resnet50_train": partial(vision_train, "resnet50", 64),
    "mobilenet_train": partial(vision_train, "mobilenetv2_100", 64),
    "graph_train": graph_train,
    "policy_train": policy_train,
}
