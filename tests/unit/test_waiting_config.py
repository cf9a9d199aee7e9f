"""The keys of pipelines, fallbacks and searches, without Pulumi."""

import pytest
from support.runs import advice, loaded, make_spec

from trainstack.config import search
from trainstack.config.load import load
from trainstack.config.sweep import axes_of
from trainstack.errors import Findings
from trainstack.runs import pipeline
from trainstack.runs.cost import worst_case


def trials(launched=None, **keys):
    """Each trial's axes, and all that the preview would say."""
    findings = Findings()
    settings = {"run.command": "true"} | {f"sweep.{key.replace('_', '.')}": one for key, one in keys.items()}
    found = load(settings, findings, launched)
    sweep = found.config.sweep
    made = search.trials_of(found.swept, sweep, axes_of(sweep), False, findings) if found.swept else []
    return made, "\n".join(map(str, [*findings.warnings, *findings.problems]))


def values(axis="env.X", **keys):
    return [trial.axes[axis] for trial in trials(**keys)[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(1, 4)", ["1", "2", "3"]),
        (" RANGE (0,0.35 , 0.1) ", ["0.0", "0.1", "0.2", "0.3"]),
        ("range(5, -1, -3)", ["5", "2"]),
        ("range(1e2, 3e2, 1e2)", ["100", "200"]),
        ('["range(1, 4)"]', ["range(1, 4)"]),
        ("range(1, 3), 7", ["range(1, 3)", "7"]),
        ("uniform(0, 1)", ["uniform(0, 1)"]),
    ],
)
def test_a_grids_range(text, expected):
    assert values(env_X=text) == expected


def test_a_range_that_an_earlier_release_launched_as_text_stays_so():
    assert values(launched={"env": {"X": ["range(1, 4)"]}}, env_X="range(1, 4)") == ["range(1, 4)"]
    assert values(launched={"env": {"X": ["range(1, 4)"]}}, env_X="range(1, 3)") == ["1", "2"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"env_X": "range(3, 1)"}, "it has no values"),
        ({"env_X": "range(1, 3, 0)"}, "it has no values"),
        ({"env_X": "range(1, nan)"}, "it needs 2 or 3 numbers"),
        ({"env_X": "range(0, 1e12)"}, "the limit is 100,000"),
        ({"env_X": "uniform(0, 1)"}, "is passed as text"),
        ({"env_X": "log_uniform(1, 2)", "search": "random"}, "its whole text must be like"),
        ({"env_X": "uniform(0, 1)", "search": "grid"}, "a grid needs a list"),
        ({"env_X": "uniform(1, 1)", "search": "random"}, "give the lowest value first"),
        ({"env_X": "loguniform(0, 1)", "search": "random"}, "cannot reach 0"),
        ({"nodes": "uniform(1, 2)", "search": "random"}, "sweep.nodes = "),
        ({"env_X": "1,2", "search": "random", "trials": "5"}, "only 2 different trials"),
        ({"env_X": "1,2", "search": "tpe"}, "set sweep.goal"),
        ({"env_X": "1,2", "prune": "asha"}, "set sweep.goal"),
        ({"env_X": "1,2", "goal": "loss"}, "METRIC:min or METRIC:max"),
        ({"env_X": "1,2", "trials": "5"}, "no effect on a grid"),
        ({"profile": "cpu,gpus", "search": "tpe", "goal": "a:min"}, "only params.* and env.*"),
        ({"env_X": "1,2", "after": "a"}, "sweep.after = "),
    ],
)
def test_mistakes(keys, words):
    assert words in trials(**keys)[1]


def test_a_seed_repeats_a_random_search_in_every_release_and_more_trials_keep_the_first():
    space = {"search": "Random", "env_X": "loguniform(1e-5, 1)", "params_n": "range(0, 1000000)", "seed": "7"}
    drawn = [trial.axes for trial in trials(trials="3", **space)[0]]
    assert drawn == [
        {"env.X": "2.40736e-05", "params.n": "779918"},
        {"env.X": "0.00155613", "params.n": "723465"},
        {"env.X": "0.776153", "params.n": "538495"},
    ]
    assert [trial.axes for trial in trials(trials="150", **space)[0]][:3] == drawn
    assert values(**space | {"seed": "8"})[0] != drawn[0]["env.X"]
    assert set(values(search="random", env_X="a,b,c", env_Y="uniform(0, 1)", exclude="env.X=b")) == {"a", "c"}


def test_the_blanks_of_tpe_stay_the_same_until_their_study_changes():
    def identities(**more):
        keys = {"search": "tpe", "goal": " val/loss : MIN", "env_X": "uniform(0, 1)", "trials": "3"}
        return [trial.fingerprint for trial in trials(**keys | more)[0]]

    assert len(set(identities())) == 3
    assert identities(trials="5", budget="9", prune="asha", goal="val/loss:min")[:3] == identities()
    for change in ({"goal": "val/loss:max"}, {"seed": "1"}, {"env_X": "uniform(0, 2)"}):
        assert not set(identities(**change)) & set(identities())


def test_runs_are_ordered_around_the_sweep():
    after = {"e": "d", "d": "sweep", "c": "b", "b": "a"}
    keys = {f"runs.{one}.after": after[one] for one in after} | {"runs.a.name": "a", "run.after": "b"}
    found = loaded(keys | {"defaults.command": "true", "sweep.env.X": "1"})
    order = pipeline.order(found.requests, found.swept, Findings())
    assert [[one.id for one in part] for part in (order.before, order.following)] == [list("abc"), list("de")]


def test_every_choice_of_a_fallback_is_checked_and_the_dearest_is_the_worst_case(tmp_path):
    batch, keys = {"target": "batch"}, {"command": "x", "profile": "gpus", "spot": True}
    spec = make_spec(tmp_path, batch, fallback="a100,on-demand", timeout="2h", **keys)[0]
    choices = list(spec.on_each_choice().values())
    assert [(one.profile, one.spot) for one in choices] == [("gpus", True), ("a100", True), ("a100", False)]
    assert len({one.job.queue for one in choices}) == 3
    assert worst_case(spec) == 2 * choices[1].price_per_hour > 20
    assert worst_case(make_spec(tmp_path, batch, fallback="a100", budget=7, **keys)[0]) == 7
    assert "can cost" in advice(tmp_path, batch, fallback="a100", timeout="2h", budget=7, **keys)
    assert "largest node of profile gpus" in advice(
        tmp_path, batch, command="x", profile="gpul", gpus=4, fallback="gpus"
    )
    assert "is on that profile by then" in advice(tmp_path, batch, fallback="gpus", **keys)
    assert "is not on spot" in advice(tmp_path, batch, command="x", fallback="on-demand")
    assert "run.fallback has no effect on target local" in advice(tmp_path, command="x", fallback="gpus")
