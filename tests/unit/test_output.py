"""Logs and metrics."""

from hypothesis import given
from hypothesis import strategies as st

from trainstack.runner import logs, metrics
from trainstack.runner.output import Redactor

PIECES = st.lists(st.text("ab\n", max_size=7), max_size=12)


@given(st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=3), PIECES)
def test_no_secret_passes_however_the_stream_is_cut(secrets, pieces):
    redactor = Redactor(secrets)
    output = b"".join(redactor.feed(piece.encode()) for piece in [*filter(None, pieces), ""])
    assert not any(secret.encode() in output for secret in secrets)
    if not any(secret in "".join(pieces) for secret in secrets):
        assert output == "".join(pieces).encode()


def test_output_that_cannot_be_a_secret_is_not_held_back():
    redactor = Redactor(["hunter2"])
    assert [redactor.feed(chunk) for chunk in (b"50%\r", b"a hun", b"ter2 \xff")] == [
        b"50%\r",
        b"a ",
        b"[secret] \xff",
    ]


def test_output_that_keeps_overlapping_a_secret_is_not_held_for_ever():
    redactor = Redactor(["aaaa"])
    assert sum(len(redactor.feed(b"a" * 1000)) for _ in range(10)) > 9000


@given(PIECES, st.integers(0, 12))
def test_tail_gives_the_last_lines_over_all_attempts(tmp_path_factory, pieces, count):
    folder = tmp_path_factory.mktemp("logs")
    for attempt, text in enumerate(pieces, 1):
        (folder / f"node-1.attempt-{attempt}.log").write_text(text)
    (folder / "node-11.attempt-1.log").write_text("another node\n")
    whole = "".join(pieces).encode()
    assert logs.read(folder, 1, 0) == (len(whole), whole)
    lines = whole.splitlines(keepends=True)
    assert logs.read(folder, 1, 0, count) == (len(whole), b"".join(lines[max(0, len(lines) - count) :]))


def test_a_long_log_comes_in_bounded_chunks(tmp_path):
    (tmp_path / "node-0.attempt-1.log").write_bytes(b"0123456789\n" * 500_000)
    offset, data = logs.read(tmp_path, 0, 0)
    assert (offset, len(data), len(logs.read(tmp_path, 0, offset)[1])) == (
        4 << 20,
        4 << 20,
        5_500_000 - (4 << 20),
    )
    assert logs.read(tmp_path, 0, 0, 20_000)[1] == b"0123456789\n" * 20_000


def test_metrics_survive_stray_text_nan_and_a_torn_line(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(
        b'{"step": 1, "accuracy": 0.5}\r\nhello\xff\n[1]\n{"step": 2, "loss": NaN, "big": 1e999}\n{"step": 3'
    )
    assert metrics.latest(path) == {"step": 2, "accuracy": 0.5, "loss": None, "big": None}
