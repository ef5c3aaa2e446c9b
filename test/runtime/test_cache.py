"""The disk cache as a store: damage, limits, and other processes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cg_mlir import Error, _cache, _native
from support import execute


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("CG_CACHE_DIR", str(tmp_path / "a cache"))
    monkeypatch.setenv("CG_CACHE_MB", "1")
    return tmp_path / "a cache"


def test_an_entry_comes_back_whole(folder):
    _cache.store(b"key", b"\0value\r\n\xff")
    assert _cache.load(b"key") == b"\0value\r\n\xff"
    assert _cache.load(b"other") is None


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:9], lambda data: data[:-1], lambda data: data[:-1] + b"?"],
)
def test_a_damaged_entry_is_missing_until_it_is_stored_again(folder, damage):
    _cache.store(b"key", b"value")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert _cache.load(b"key") is None
    _cache.store(b"key", b"value")
    assert _cache.load(b"key") == b"value"


def test_the_entry_of_another_key_is_not_taken(folder):
    _cache.store(b"one", b"1")
    (one,) = folder.iterdir()
    _cache.store(b"two", b"2")
    (two,) = set(folder.iterdir()) - {one}
    one.replace(two)
    assert _cache.load(b"two") is None


def test_the_least_recently_used_entries_go(folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("not ours")
    _cache.store(b"in use", b"kept")
    for number in range(40):
        _cache.store(b"%d" % number, bytes(100_000))
        assert _cache.load(b"in use") == b"kept"
        assert sum(path.stat().st_size for path in folder.glob("*.cg-entry")) <= 1 << 20
    assert [_cache.load(key) is not None for key in (b"0", b"39")] == [False, True]
    _cache.store(b"too large", bytes(2 << 20))
    assert _cache.load(b"too large") is None
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("place", ["/proc/sys", "/dev/null/below a file"])
def test_a_folder_that_cannot_be_written(folder, monkeypatch, place):
    monkeypatch.setenv("CG_CACHE_DIR", place)
    _cache.store(b"key", b"value")
    assert _cache.load(b"key") is None


def test_the_limit_turns_it_off_or_is_refused(folder, monkeypatch):
    monkeypatch.setenv("CG_CACHE_MB", "0")
    _cache.store(b"key", b"value")
    assert not folder.exists()
    monkeypatch.setenv("CG_CACHE_MB", "2GB")
    with pytest.raises(Error, match="CG_CACHE_MB is '2GB'"):
        _cache.load(b"key")


def test_processes_that_share_it_see_whole_entries(folder):
    script = """
from cg_mlir import _cache
found = 0
for turn in range(400):
    number = turn % 7
    _cache.store(b"%d" % number, bytes([number]) * 200_000)
    value = _cache.load(b"%d" % (6 - number))
    assert value in (None, bytes([6 - number]) * 200_000)
    found += value is not None
print(found)
"""
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda _: int(execute(sys.executable, "-c", script)), range(4))
    assert sum(found) > 0


def test_keys_cover_the_compilers_build():
    library = Path(_native.PACKAGE, "lib", "libcg_compiler.so")
    build_id = execute("readelf", "-n", library).split("Build ID:")[1].split()[0]
    assert bytes.fromhex(build_id) in library.read_bytes()[: _cache.BUILD_ID_BYTES]
