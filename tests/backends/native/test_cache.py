import os

import pytest

from opweave.backends.native import cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path))
    return cache.private_directory()


def test_code_is_read_back_under_its_key_only(directory):
    cache.write(directory, "one", b"code")
    assert cache.read(directory, "one") == b"code"
    assert cache.read(directory, "two") is None
    (directory / "one.o").rename(directory / "two.o")
    assert cache.read(directory, "two") is None


@pytest.mark.parametrize("damage", [lambda d: d[:-1], lambda d: b"", lambda d: d[:-1] + b"!"])
def test_a_damaged_file_is_a_miss(directory, damage):
    cache.write(directory, "key", b"some code")
    path = directory / "key.o"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(directory, "key") is None


@posix_only
def test_the_folder_is_private_and_is_ignored_once_others_can_write_to_it(directory):
    assert directory.stat().st_mode & 0o077 == 0
    directory.chmod(0o777)
    assert cache.private_directory() is None


def test_a_folder_that_cannot_be_made_turns_the_cache_off(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "file"))
    assert cache.private_directory() is None
    cache.write(tmp_path / "missing", "key", b"code")
    assert cache.read(tmp_path / "missing", "key") is None


def test_an_empty_setting_turns_the_cache_off(monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, "")
    assert cache.private_directory() is None


def test_trimming_keeps_the_newer_half(directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 5)
    for age in range(6):
        cache.write(directory, str(age), b"code")
        os.utime(directory / f"{age}.o", (1000 - age, 1000 - age))
    cache.trim(directory)
    assert sorted(path.stem for path in directory.iterdir()) == ["0", "1", "2"]
