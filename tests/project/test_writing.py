import errno
import os

import pytest

from ddpfix.project.writing import Replacement, WriteError, replace_together


@pytest.fixture
def group(tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(b"old")
    return [Replacement(tmp_path / name, b"old", b"new") for name in "abc"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fail_once(monkeypatch, function, nth, error):
    real, calls = getattr(os, function), iter(range(100))

    def flaky(*arguments):
        if next(calls) == nth:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, function, flaky)


def test_a_group_is_replaced(group, tmp_path):
    replace_together(group)
    assert contents(tmp_path) == dict.fromkeys("abc", b"new")


@pytest.mark.parametrize("function", ["fsync", "replace"])
@pytest.mark.parametrize("nth", range(3))
def test_a_failure_at_any_step_leaves_every_original(group, tmp_path, monkeypatch, function, nth):
    fail_once(monkeypatch, function, nth, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(WriteError, match="no space left"):
        replace_together(group)
    assert contents(tmp_path) == dict.fromkeys("abc", b"old")


def test_an_interrupt_between_files_leaves_every_original(group, tmp_path, monkeypatch):
    fail_once(monkeypatch, "replace", 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        replace_together(group)
    assert contents(tmp_path) == dict.fromkeys("abc", b"old")


def test_extended_attributes_stay_and_the_time_is_new(group):
    path = group[0].path
    os.utime(path, (0, 0))
    try:
        os.setxattr(path, "user.origin", b"lab")
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")
    replace_together(group)
    assert os.getxattr(path, "user.origin") == b"lab"
    assert path.stat().st_mtime > 0


@pytest.mark.parametrize("nth", range(4))
def test_a_new_file_is_taken_back_with_the_rest(group, tmp_path, monkeypatch, nth):
    fail_once(monkeypatch, "replace", nth, OSError(errno.EIO, "Input/output error"))
    with pytest.raises(WriteError):
        replace_together([*group, Replacement(tmp_path / "d", None, b"new")])
    assert contents(tmp_path) == dict.fromkeys("abc", b"old")


def test_a_new_file_never_overwrites_one_that_has_appeared(group, tmp_path):
    with pytest.raises(WriteError, match="has appeared"):
        replace_together([*group[:2], Replacement(tmp_path / "c", None, b"new")])
    assert contents(tmp_path) == dict.fromkeys("abc", b"old")
