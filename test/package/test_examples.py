"""The programs in examples/, run as their users run them."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pytest
import torch
import transformers

import cg_mlir
from chat.export import export
from support import ROOT, execute

EXAMPLES = ROOT / "examples"
CHAT, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT = 64


def download(loader, name, **settings):
    try:
        return loader.from_pretrained(name, **settings)
    except OSError as error:
        return pytest.skip(f"cannot download {name}: {error}")


def make_llama(vocabulary):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=vocabulary, initializer_range=0.3, **sizes, **heads
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval()


def generate(model, prompt, count):
    tokens = torch.tensor([prompt], device=model.device)
    return model.generate(tokens, do_sample=False, max_new_tokens=count)[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A tiny model that soon answers the prompt with its stop token, and its plan."""
    model, prompt = make_llama(100).to(DEVICE), [5, 6, 7, 8, 9]
    model.generation_config.eos_token_id = list(dict.fromkeys(generate(model, prompt, 12)))[-1]
    path = tmp_path_factory.mktemp("chat") / "chat.cg"
    export(model, path, CONTEXT)
    return model, prompt, path


def test_a_whole_reply_is_one_launch(chat):
    model, prompt, path = chat
    plan, greedy = cg_mlir.load(path), np.array([0, 1], np.float32)
    for tokens, limit in [(prompt, 20), (prompt, 3), (list(range(10, 45)), 12), ([3, 4], 1)]:
        plan.reset()
        before = cg_mlir.stats().launches
        reply, length = plan["reply"](np.array([tokens]), greedy, np.array(limit))
        assert cg_mlir.stats().launches == before + 1
        assert reply[:length].tolist() == generate(model, tokens, limit)
        assert plan.state["cache.layers.1.cumulative_length"] == len(tokens) + length - 1
    assert 3 < len(generate(model, prompt, 20)) < 20


def test_sampling_follows_the_model(chat):
    model, prompt, path = chat
    plan, draws, temperature, top_p = cg_mlir.load(path), 300, 1.5, 0.6
    scores = model(torch.tensor([prompt], device=DEVICE)).logits[:, -1].cpu() / temperature
    for warper in (transformers.TopKLogitsWarper(50), transformers.TopPLogitsWarper(top_p)):
        scores = warper(None, scores)
    chances, counts = scores.softmax(-1)[0].numpy(), np.zeros(100)
    np.random.seed(0)
    for _ in range(draws):
        plan.reset()
        counts[plan["prefill"](np.array([prompt]), np.array([temperature, top_p], np.float32))] += 1
    assert (chances > 0).sum() > 2
    assert (abs(counts - draws * chances) <= 5 * np.sqrt(draws * chances)).all()


def test_the_chat_from_c(chat, tmp_path):
    model, prompt, path = chat
    prefix = execute(sys.executable, "-m", "cg_mlir", "prefix").strip()
    execute("cmake", "-S", EXAMPLES / "chat", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", tmp_path)
    stop = model.generation_config.eos_token_id
    printed = execute(tmp_path / "chat", path, *map(str, [0, 20, stop, *prompt]))
    assert list(map(int, printed.split())) == generate(model, prompt, 20)


@pytest.mark.parametrize("size", ["tiny", pytest.param("pretrained", marks=pytest.mark.slow)])
def test_the_chat_from_python_gives_the_tokens_of_transformers(size, tmp_path):
    tokenizer, name = download(transformers.AutoTokenizer, CHAT), CHAT
    if size == "tiny":
        make_llama(len(tokenizer)).save_pretrained(name := tmp_path / "model")
    plan, question = tmp_path / "chat.cg", "What is the capital of France?"
    settings = "--model", name, "--context", str(CONTEXT), "--dtype", "float32"
    execute(sys.executable, EXAMPLES / "chat/export.py", plan, *settings)
    command = sys.executable, EXAMPLES / "chat/chat.py", plan, "--temperature", "0", "--limit", "12"
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    want = tokenizer.decode(generate(model, prompt, 12), skip_special_tokens=True)
    assert len(want) > 12
    assert execute(*command, input=question).startswith(f"{want}\n")


def post(address, value):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(address, json.dumps(value).encode()) as response:
        return json.load(response)


def test_the_embedding_service(tmp_path):
    tokenizer = download(transformers.AutoTokenizer, ENCODER)
    model = download(transformers.AutoModel, ENCODER, num_hidden_layers=1)
    model.save_pretrained(tmp_path / "model")
    plan = tmp_path / "encoder.cg"
    execute(sys.executable, EXAMPLES / "embeddings/export.py", plan, "--model", tmp_path / "model")
    command = sys.executable, EXAMPLES / "embeddings/serve.py", plan, "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            for sentences in (["One launch."], ["", "Eager's behaviour, never slower. " * 5, "é"]):
                batch = tokenizer(sentences, padding=True, return_tensors="pt")
                sums = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
                want = torch.nn.functional.normalize(sums)
                torch.testing.assert_close(torch.tensor(post(address, sentences)), want)
            for bad, message in [(3, "list of sentences"), (["a"] * 257, "batch is 257")]:
                with pytest.raises(urllib.error.HTTPError) as refusal:
                    post(address, bad)
                with refusal.value as answer:
                    assert message in json.load(answer)["error"]
        finally:
            server.kill()


def test_fine_tuning(tmp_path):
    tokenizer = download(transformers.AutoTokenizer, CHAT)
    for part in (tokenizer, make_llama(len(tokenizer))):
        part.save_pretrained(tmp_path / "model")
    (text := tmp_path / "text").write_bytes(b"\xef\xbb\xbfOne launch, never slower.\r\n\r\n")
    settings = "--model", tmp_path / "model", "--steps", "6", "--batch", "2", "--rate", "0.03"
    printed = execute(sys.executable, EXAMPLES / "fine_tune.py", text, tmp_path / "out", *settings)
    losses = list(map(float, re.findall(r"loss (\S+)", printed)))
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokens = tokenizer("One launch, never slower.", return_tensors="pt").input_ids
    assert tuned(tokens, labels=tokens).loss < losses[-1] + 0.1 < losses[0] - 1
