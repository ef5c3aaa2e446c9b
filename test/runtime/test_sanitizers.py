"""The runtime and the host device, under AddressSanitizer and ThreadSanitizer."""

import pytest

from support import MODELS, PROGRAMS, TESTS, execute, translate


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_threads_and_short_lived_programs(sanitizer, tmp_path):
    stress = TESTS.parent / "build" / "sanitized" / sanitizer / "stress"
    if not stress.exists():
        pytest.skip(f"needs `ninja -C build cg_stress_{sanitizer}`")
    sources = [MODELS / "gpt2.mlir", PROGRAMS / "attention_passes.mlir"]
    sources += [PROGRAMS / f"{name}.mlir" for name in ("streams", "host_step", "live_values")]
    sources.append(PROGRAMS / "symbolic.mlir")
    plans = [translate(path, "--cg-to-plan", tmp_path / f"{path.stem}.cg") for path in sources]
    assert execute(stress, *plans) == "all launches agree\n"
