"""Seeded changes to IR and to plans. Each must compile or load, or else get an error."""

import random
import re
import subprocess

import pytest

from support import CG_OPT, CG_TRANSLATE, PROGRAMS, TESTS, execute, list_seeds, translate

SOURCES = [
    chunk
    for path in sorted(TESTS.glob("**/*.mlir"))
    if path.parent.name != "models"
    for chunk in (re.sub(r"//.*", "", part) for part in path.read_text().split("// -----"))
    if re.search(r"\b(cg|aten|torch|tm_tensor|scf)\.", chunk)
]
TOKEN = re.compile(
    r'"[^"\n]*"|[%@][\w#]+|(?<=[<x])\d+|(?<=x)[a-z]+\d+|[a-z_]\w*(?:\.\w+)*|-?\d+|\S'
)
NUMBERS = ["0", "1", "2", "3", "7", "-1", "4294967296", "9223372036854775807"]


def get_kind(token):
    if re.fullmatch(r"[ifb]+\d+", token):
        return "type"
    return (
        "number"
        if token.lstrip("-").isdigit()
        else ("." in token) * "op" or token[0].isalpha() or token[0]
    )


def mutate(rng, text):
    """Mostly puts a token in the place of a like one, so that the text gets past the parser."""
    matches = list(TOKEN.finditer(text))
    words = [each for each in matches if len(each[0]) > 1 or each[0].isalnum()]
    if not words:
        return text
    chosen = rng.choice(words)
    alike = [each[0] for each in matches if get_kind(each[0]) == get_kind(chosen[0])]
    new = rng.choice(NUMBERS + alike if get_kind(chosen[0]) == "number" else alike)
    lines, roll = text.splitlines(), rng.random()
    if roll < 0.5:
        return text[: chosen.start()] + new + text[chosen.end() :]
    if roll < 0.8:
        return TOKEN.sub(lambda each: new if each[0] == chosen[0] else each[0], text)
    if roll < 0.9:
        del lines[rng.randrange(len(lines))]
        return "\n".join(lines)
    chosen = rng.choice(matches)
    return (
        text[: chosen.start()]
        + rng.choice(["", rng.choice(matches)[0], f"{chosen[0]}, {chosen[0]}"])
        + text[chosen.end() :]
    )


def run_tool(command, text):
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert done.returncode == 0 or (done.returncode == 1 and "error" in done.stderr), done.stderr[
        :2000
    ]
    return done.returncode == 0 and done.stdout


@pytest.mark.parametrize("seed", list_seeds(300))
def test_changed_ir(seed, tmp_path):
    rng = random.Random(seed)
    text = rng.choice(SOURCES)
    entry = rng.choice(re.findall(r"func.func @(\w+)", text) or [""])
    for _ in range(rng.randint(1, 3)):
        text = mutate(rng, text)
    (tmp_path / "changed.mlir").write_text(text)
    if compiled := run_tool([*CG_OPT, f"--cg-pipeline=chip=sm_90 host=false entry={entry}"], text):
        for each in (compiled, mutate(rng, compiled)):
            (tmp_path / "compiled.mlir").write_text(each)
            run_tool([*CG_TRANSLATE, "--cg-to-cpp"], each)


@pytest.mark.parametrize("seed", list_seeds(1, weight=1000))
def test_changed_plans(seed, tmp_path):
    fuzzer = TESTS.parent / "build" / "sanitized" / "fuzz_plan"
    if not fuzzer.exists():
        pytest.skip("needs `ninja -C build cg_fuzz_plan`")
    for name in (
        "attention_passes",
        "control_flow",
        "checks",
        "live_values",
        "streams",
        "symbolic",
    ):
        translate(
            PROGRAMS / f"{name}.mlir", "--cg-to-plan", tmp_path / name, "ptx=false host=false"
        )
    flags = f"-seed={seed + 1}", "-runs=100000", "-rss_limit_mb=1024"
    # `timeout` forks. A direct child would count this process's peak memory as its own.
    execute("timeout", "10m", fuzzer, tmp_path, *flags, cwd=tmp_path)
