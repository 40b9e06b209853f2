"""The disk cache: it saves compilations, and no state of it changes a result."""

import os

import pytest

from numba_kernels.runtime import cache
from tests.runtime.processes import compilations_for_add, run_with_cache


def test_a_second_process_compiles_nothing(warm_cache):
    assert compilations_for_add(warm_cache) == 0


def test_damaged_files_are_compiled_again_and_mended(warm_cache):
    truncated, flipped, misplaced, *_ = sorted(warm_cache.rglob("nk_*"))
    good = flipped.read_bytes()
    truncated.write_bytes(truncated.read_bytes()[:200])
    flipped.write_bytes(good[:-100] + bytes([good[-100] ^ 1]) + good[-99:])
    misplaced.write_bytes(good)
    assert compilations_for_add(warm_cache) == 3
    assert compilations_for_add(warm_cache) == 0


def test_an_unusable_folder_costs_only_compilations(tmp_path):
    # Permissions would not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    script = "check_add(); first = len(compiled); check_add(50); print(first > 0, len(compiled) == first)"
    assert run_with_cache(tmp_path / "file" / "cache", script) == "True True"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(cache, "_bytes_until_eviction", 0)
    return tmp_path


@pytest.mark.parametrize("length", [0, 10, 32, 100])
def test_a_file_cut_anywhere_is_a_miss(folder, length):
    cache.save("nk_a", bytes(100))
    assert cache.load("nk_a") == bytes(100)
    os.truncate(folder / "nk_a", length)
    assert cache.load("nk_a") is None


def test_eviction_drops_our_oldest_files_and_no_others(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for name in ("foreign", "nk_x.unfinished"):
        (folder / name).write_bytes(bytes(1000))
        os.utime(folder / name, (0, 0))
    for number in range(1, 7):
        cache.save(f"nk_{number}", bytes(1000))
        os.utime(folder / f"nk_{number}", (number, number))
    assert sorted(path.name for path in folder.iterdir()) == ["foreign", "nk_4", "nk_5", "nk_6"]


def test_the_folder_is_listed_at_the_first_write_and_then_once_a_mebibyte(folder, monkeypatch):
    listed_at = []
    monkeypatch.setattr(cache, "_evict_oldest", lambda: listed_at.append(number))
    for number in range(12):
        cache.save(f"nk_{number}", bytes(2**18))
    assert listed_at == [0, 5, 10]
