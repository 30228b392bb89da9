import errno
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from job_support import (
    LITTLE_ROOM,
    assert_is_svd,
    contents,
    cusolve,
    finish,
    names_in,
    run_in_fork,
    save,
    save_many,
    start,
)

from cusolve_cli.files import atomic

# Sends a signal just before the Nth call that changes the file system, with no one-step swap to hand.
SIGNAL_AT_CALL = """
import io, os
from cusolve_cli.files import atomic
atomic._exchange = lambda first, second: False
calls = 0
def counted(function):
    def call(*arguments, **keywords):
        global calls
        calls += 1
        if calls == {call}:
            os.kill(os.getpid(), {signal})
        return function(*arguments, **keywords)
    return call
for name in ("mkdir", "rename", "unlink", "rmdir"):
    setattr(os, name, counted(getattr(os, name)))
io.open = counted(io.open)
"""
# Root may write anywhere.
AS_A_USER_WHO_MUST_NOT_COMPUTE = """
import os
from cusolve_cli.runs import runner
runner.compute = lambda *arguments: os._exit(98)
if os.geteuid() == 0:
    os.setuid(65534)
"""

pytestmark = pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_at_any_moment_leaves_the_earlier_result_or_the_new_one(number, code):
    survivors = set()
    for call in range(1, 100):
        earlier = save("A.npy", seed=1)
        assert cusolve("svd A.npy").code == 0
        before = contents("A.svd")
        later = save("A.npy", seed=2)
        ended = run_in_fork("svd A.npy", SIGNAL_AT_CALL.format(call=call, signal=int(number)))
        if ended == 0:
            break
        assert ended == code
        assert number == signal.SIGKILL or os.path.isdir("A.svd")
        atomic.sweep(".")
        assert names_in() == ["A.npy", "A.svd"]
        kept = contents("A.svd") == before
        assert_is_svd("A.svd", earlier if kept else later)
        survivors.add(kept)
    assert (ended, survivors) == (0, {True, False})


@pytest.mark.parametrize("flags", ["", "--format h5", "--format npz", "--format mat", "--format csv"])
def test_a_write_that_runs_out_of_room_leaves_the_earlier_result(flags):
    save("A.npy", shape=(60, 60))
    cusolve(f"svd A.npy {flags}")
    before = contents()
    little_room = LITTLE_ROOM.format(20_000)
    outcome = finish(start(f"svd A.npy {flags}", little_room))
    assert outcome.code == 5, outcome
    assert "Cannot write" in outcome.record["error"]
    assert "is unchanged" in outcome.record["error"]
    assert outcome.record["output"] is None
    assert contents() == before


@pytest.mark.parametrize("locked", ["out", "out/A.svd"])
def test_a_read_only_folder_fails_before_the_work(locked):
    save("A.npy")
    cusolve("svd A.npy -o out")
    before = contents()
    for path in (".", "A.npy", "out", *Path("out").rglob("*")):
        os.chmod(path, 0o777)
    os.chmod(locked, 0o555)
    code = run_in_fork("svd A.npy -o out", AS_A_USER_WHO_MUST_NOT_COMPUTE)
    os.chmod(locked, 0o755)
    assert code == 5
    assert contents() == before


def test_a_sweep_spares_the_work_of_a_live_run():
    with closing(atomic.Staging(".")) as staging:
        Path(staging.path, "half").write_text("written")
        atomic.sweep(".")
        assert Path(staging.path, "half").exists()
    assert names_in() == []


def test_replacing_keeps_the_earlier_file_if_the_block_fails():
    Path("f.csv").write_text("earlier")
    with pytest.raises(OSError, match="full"), atomic.replacing("f.csv") as temporary:
        Path(temporary).write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert contents() == {"f.csv": b"earlier"}
    with atomic.replacing("f.csv") as temporary:
        assert temporary.endswith(".csv")
        Path(temporary).write_text("later")
    assert contents() == {"f.csv": b"later"}


def test_replacing_never_renames_over_a_pipe():
    os.mkfifo("pipe")
    with atomic.replacing("pipe") as path:
        assert path == "pipe"
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("inputs", ["runs", "runs --jobs 2", "runs/m0.npy"])
def test_a_run_with_no_result_leaves_no_folder(inputs):
    save_many("runs", 2)
    os.mkdir("old")
    assert cusolve(f"factor {inputs} --method cholesky -o old/new/deeper").code == 4
    assert (names_in(), names_in("old")) == (["old", "runs"], [])
