import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import make_spec

from trainstack.errors import TrainstackError
from trainstack.report.formats import as_csv, as_html
from trainstack.report.table import build_report
from trainstack.runner.gather import POINTS, summarise
from trainstack.spec import Status, TrialSpec

HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> /*SCRIPT*/"


@pytest.fixture
def report(tmp_path):
    spec, _ = make_spec(tmp_path, {"target": "kubernetes"}, command="x", profile="gpus")
    runs, gathered = [], {}
    for size, state, row in [
        ("16", "succeeded", {"loss": 0.2, "throughput": 100, "cost": 7}),
        ("8", "succeeded", {"loss": 0.1, "throughput": 50}),
        (HOSTILE, "failed", {"loss": 0.0}),
    ]:
        own = spec.replace(name=f"t-{len(runs)}", trial=TrialSpec(sweep="t", axes={"env.N": size}))
        attempts = [{"started": 0, "ended": 1800}]
        runs.append(
            Status(
                spec=own, state=state, created=0, checkpoint_dir="", attempts=attempts, metrics={"@k": "-x"}
            )
        )
        gathered[own.name] = summarise([json.dumps(row).encode()])
    return lambda **options: build_report("t", runs, gathered, **options)


def test_rows_are_sorted_priced_and_judged(report):
    assert [row["env.N"] for row in report(sort="N").rows] == ["8", "16", HOSTILE]
    assert [row["env.N"] for row in report(sort="throughput:desc").rows] == ["16", "8", HOSTILE]
    first = report().rows[0]
    assert (first["instance_type"], first["cost"], first["metric.cost"]) == ("g6.xlarge", 0.4024, 7)
    assert first["per_dollar"] == pytest.approx(100 * 3600 / 0.8048)
    assert [report(best=goal).best["env.N"] for goal in (None, "loss", "loss:max")] == ["16", "8", "16"]
    with pytest.raises(TrainstackError, match="did you mean loss"):
        report(best="los")


def test_text_stays_text(report):
    row = list(csv.DictReader(io.StringIO(as_csv(report()))))[2]
    assert (row["env.N"], row["'@k"], row["loss"]) == (f"'{HOSTILE}", "'-x", "0.0")
    data = as_html(report()).partition('type="application/json">')[2].partition("</script>")[0]
    assert json.loads(data)["rows"][2]["env.N"] == HOSTILE


@given(st.lists(st.binary(max_size=20).filter(lambda line: b"{" not in line and line.strip()), max_size=8))
def test_a_bad_line_loses_only_itself(noise):
    bad = [*noise, b'{"loss": NaN}', b'{"loss": 1e999}', b'{"loss": 0.']
    found = summarise(
        [b'\xef\xbb\xbf{"step": 1, "loss": 2}\r\n', b"\n", *bad[:-1], b'{"step": 2, "loss": 1}', bad[-1]]
    )
    assert (found["last"]["loss"], found["curves"], found["skipped"]) == (
        1,
        {"loss": [[1, 2], [2, 1]]},
        len(bad),
    )


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    curve = summarise(b'{"step": %d, "x": 1}' % step for step in range(5000))["curves"]["x"]
    assert POINTS <= len(curve) <= 2 * POINTS + 1
    assert (curve[0][0], curve[-1][0]) == (0, 4999)
