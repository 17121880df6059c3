import pytest

from rlharness_core.experiments.loading import load_experiment
from rlharness_core.experiments.tables import parse_settings, read_table
from rlharness_core.records.errors import UsageError


def aliases(levels, pattern):
    lines = (f"a{n + 1}: &a{n + 1} " + pattern.replace("*", f"*a{n}") for n in range(levels))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


PAST_A_LIMIT = {
    "large.toml": ("a = 1\n#" + "x" * 1_000_000, "limit of 1 MB"),
    "laughs.yaml": (aliases(11, "[*, *, *, *, *, *, *, *, *]"), "aliases written out"),
    "merges.yaml": (aliases(11, "{<<: [*, *, *, *, *, *, *, *, *]}"), "aliases written out"),
    "chain.yaml": (aliases(900, "[*]"), "50 levels"),
    "cycle.yaml": ("a: &a [*a]", "50 levels"),
    "lists.yaml": ("a: " + "[" * 5000 + "]" * 5000, "50 levels"),
    "lists.toml": ("a = " + "[" * 5000 + "]" * 5000, "50 levels"),
    "dots.toml": ("a" + ".a" * 400_000 + " = 1", "50 levels"),
    "just-over.toml": ("a = " + "[" * 50 + "]" * 50, "50 levels"),
    "digits.toml": ("a = " + "1" * 5000, "not valid TOML"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(tmp_path, name):
    text, message = PAST_A_LIMIT[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_table(tmp_path / name)


def test_aliases_and_nesting_within_the_limits_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text(aliases(2, "[*, *]") + "\nb: " + "[" * 49 + "]" * 49)
    assert read_table(tmp_path / "a.yaml")["a2"] == [[{"x": 1}] * 2] * 2


def test_settings_have_the_same_limits():
    with pytest.raises(UsageError, match="50 levels"):
        parse_settings(["a=" + "[" * 5000 + "]" * 5000])
    with pytest.raises(UsageError, match="50 levels"):
        load_experiment({"trainer": "ppo", "a" + ".a" * 5000: 1})
