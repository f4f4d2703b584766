import signal

import numpy as np
import pytest

from trfkit import asr
from trfkit._native.sausage import align


@pytest.mark.unix("timer signals")
def test_a_signal_stops_the_alignment_of_one_long_list():
    """Left alone, this would run for hours."""

    def interrupt(*_):
        raise KeyboardInterrupt

    words = np.arange(5_000_000, dtype=np.int32)
    offsets = np.arange(0, len(words) + 1, 1000)
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            align(words, offsets, np.array([0, len(offsets) - 1]))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize(
    ("job", "stdin"), [(["wer"], "u1 a\n"), (["rescore", "--ref"], "utt text\nu1 a\n")]
)
def test_ctrl_c_ends_counting_without_waiting_for_python(job, stdin, command, write, monkeypatch):
    def count(self, *arguments):
        handlers.append(signal.getsignal(signal.SIGINT))
        original(self, *arguments)

    handlers, original = [], asr.ErrorRate._count
    monkeypatch.setattr(asr.ErrorRate, "_count", count)
    command(*job, write("ref", "u1 a\n"), stdin=stdin)
    assert set(handlers) == {signal.SIG_DFL}
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
