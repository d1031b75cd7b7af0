import signal

import pytest
from cli.programs import READS

SIGNAL_AT = """
    import itertools, os
    def signalling(*arguments, real=os.{function}, calls=itertools.count(1)):
        real(*arguments)
        if next(calls) == 2:
            os.kill(os.getpid(), {number})
    if analysis.findings:
        os.{function} = signalling
"""


@pytest.mark.parametrize(("number", "function"), [(signal.SIGINT, "replace"), (signal.SIGTERM, "fsync")])
def test_a_signal_during_the_writing_names_the_changed_files_and_leaves_no_other(workspace, tamper, number, function):
    workspace.write(dict.fromkeys(["a.py", "b.py", "c.py"], READS))
    before = workspace.snapshot()
    tamper(SIGNAL_AT.format(function=function, number=int(number)))
    done = workspace.run("apply", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert (done.returncode, done.stderr) == (128 + number, "stopped: interrupted after changing a.py, b.py\n")
    assert [name for name, data in sorted(workspace.snapshot().items()) if before.get(name) != data] == ["a.py", "b.py"]


def test_a_signal_that_is_ignored_stays_so(workspace, tamper):
    workspace.write(dict.fromkeys(["a.py", "b.py", "c.py"], READS))
    tamper(SIGNAL_AT.format(function="fsync", number=int(signal.SIGHUP)))
    done = workspace.run("apply", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert done.returncode == 0
    assert "unwrap(model)" in workspace.read("c.py")
