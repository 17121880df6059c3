"""Say what a check compared and what it did not, each as a list of phrases."""

from collections.abc import Iterator, Sequence

from rlharness_core.checking.deciding.finding import Finding
from rlharness_core.checking.result import CheckWarning, Observed
from rlharness_core.records.text import count, listed

FOLDED_CODES = (
    *("no_environment", "no_episode_end", "no_time_limit", "cut_short", "nothing_saved"),
    *("varying_outputs", "unread_outputs"),
)
"""The warnings that an ordinary pass has. Their messages make up the list of what was left out."""


def compared(findings: Sequence[Finding], seen: Observed) -> Iterator[str]:
    ranks = len(findings[0].head.ranks)
    yield count(seen.optimizer_steps, "optimizer step") + (f" on {ranks} ranks" * (ranks > 1))
    if seen.env_steps:
        ends = f"{count(seen.episode_ends, 'episode end')}, {seen.time_limits:,} at a time limit"
        yield f"{count(seen.env_steps, 'env step')} ({ends})"
    evaluation_steps = sum(
        min(
            sum(
                s.width * len(s.times_ns)
                for s in t.streams.values()
                if s not in t.training_environments
            )
            for t in (f.base, f.head)
        )
        for f in findings
    )
    if evaluation_steps and not any(w.code == "not_compared" for f in findings for w in f.warnings):
        yield count(evaluation_steps, "evaluation step")
    outputs = [finding.outputs for finding in findings if finding.outputs]
    if metrics := {name for comparison in outputs for name in comparison.metrics}:
        yield count(len(metrics), "metric")
    if files := list(dict.fromkeys(name for c in outputs for name in c.saved_files)):
        yield f"{count(len(files), 'saved file')} ({listed(files, 2)})"


def blind_spots(findings: Sequence[Finding], seen: Observed) -> Iterator[CheckWarning]:
    """What a check that passed could not have noticed."""
    if not seen.env_steps:
        message = "the data, other than through its gradients (no Gymnasium environment was seen)"
        yield CheckWarning("no_environment", message)
    elif not seen.time_limits:
        event = "a time limit" if seen.episode_ends else "an episode's end"
        yield CheckWarning(
            "no_time_limit" if seen.episode_ends else "no_episode_end",
            f"what happens at {event} (none came; try `--max-episode-steps 20`)",
        )
    if seen.cut_short:
        yield CheckWarning("cut_short", "all that follows the budget (see `--optimizer-steps`)")
    if not any(finding.outputs and finding.outputs.saved_files for finding in findings):
        why = "the run was stopped before it saved" if seen.cut_short else "the run saved none"
        yield CheckWarning("nothing_saved", f"saved files ({why})")
