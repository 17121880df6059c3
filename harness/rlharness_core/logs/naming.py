"""Each run's task, variant and seed, where its log and its config do not give them.

They are read from the names of the run's folders and file. With `--layout` the user says which
part is which. Otherwise seeds, dates and ids are taken out of the names, and what still differs
between runs is a task or a variant. The aim is that unlike runs never count as seeds of one thing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rlharness_core.logs.log import ReadOptions, unpacked
from rlharness_core.records.errors import UsageError
from rlharness_core.records.histories import RunHistory
from rlharness_core.records.text import count, exact_text, listed

LAYOUT_EXAMPLE = "--layout '{variant}/{task}/seed{seed}'"


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(alternatives.split())})(?![a-z0-9])", re.I)


_VARIANT_WORDS = _words(
    r"a2c a3c apex appo ars bc c51 cql crossq curl d4pg ddpg d?dqn dpo dreamer(?:[-_]?v\d)?"
    r" drq(?:[-_]?v\d)? grpo impala iql mappo mbpo mpo muzero pg ppg ppo2? qr-?dqn r2d2 rainbow"
    r" redq reinforce rloo sac td3 td-?mpc2? tqc trpo vpg"
    r" ours baseline ablation ^(?:base|head|control|candidate|old|new|before|after)$"
)
_TASK_WORDS = _words(
    "acrobot ant asterix beamrider breakout cartpole cheetah cup dog enduro finger fish freeway"
    " halfcheetah hopper humanoid lunarlander mountaincar pendulum pong qbert quadruped reacher"
    " seaquest spaceinvaders swimmer walker walker2d"
)
_FILLER_WORDS = [
    "progress",
    "log",
    "logs",
    "result",
    "results",
    "metrics",
    "curve",
    "curves",
    "train",
    "data",
    "dmc",
]
_GYM_ID = re.compile(r"(?<![A-Za-z0-9])[A-Z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*?-v\d+(?![A-Za-z0-9])")
_NOT_A_GYM_ID = re.compile(r"(agent|algo|exp|method|model|policy|run)?\W*(v\d+)?", re.I)
_SEED = re.compile(
    r"(?<![a-z])seed[\W_]?(\d{1,18})(?!\d)|(?<![a-z0-9])s-?(\d{1,18})(?![a-z0-9])", re.I
)
_DATES_AND_IDS = re.compile(
    r"(?<![0-9])(?:20\d\d[-_.]?(?:0\d|1[0-2])[-_.]?(?!00)[0-3]\d"
    r"(?:[-_T ]{1,2}\d\d(?:[-_:.]?\d\d){1,2}(?:[a-z0-9]\w{0,7}$)?)?"
    r"|\d\d[-:]\d\d[-:]\d\d|1\d{9})(?![0-9])"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<![a-z0-9.])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{5,}(?![a-z0-9])",
    re.I,
)
_INDEX = re.compile(
    r"^(?:(?:run|trial|rep|version|job|batch|machine|node|part|exp)[\W_]?)?\d+$"
    r"|(?<![a-z0-9])(?:run|trial|rep|job)\d+(?![a-z0-9])",
    re.I,
)
_LAST_NUMBER = re.compile(r"(?<![\d.=])(?<!\de-)\(?\d+\)?$|(?<![^_])\d+(?=_\D*$)")
_NAMED_TASK = re.compile(r"(?<![a-z])(?:env|task)=([^,/]+?)(?=_[a-z]+=|[,/]|$)", re.I)


class RunPath(NamedTuple):
    """Where a run lies below the path that the user named."""

    names: tuple[str, ...]
    """Its folders, its file without the suffix, and its name inside that file."""
    log: str
    """The path of one of its files, which `--layout` is matched against."""


def name_runs(
    runs: Sequence[RunHistory], paths: Sequence[RunPath], root: Path, reading: ReadOptions
) -> list[RunHistory]:
    """The runs of the file or folder `root`, with their tasks, variants and seeds filled in."""
    if reading.layout is not None:
        return [_by_layout(*pair, root, reading.layout) for pair in zip(runs, paths, strict=True)]
    runs = [_with_seed(run, path) for run, path in zip(runs, paths, strict=True)]
    stated = [_stated_task(path.names) for path in paths]
    are_usual = stated.count(None) <= len(runs) / 10  # A stray folder does not spoil the rest.
    if are_usual and not (root.is_file() and len(set(stated)) == 1):
        runs = [replace(r, env=r.env or task) for r, task in zip(runs, stated, strict=True)]
    named, notes = _by_names(runs, paths, root, keep_numbers=False)
    if _repeated_seeds(named):
        # The numbers were not an index of the runs after all, as in `layers2/` and `layers3/`.
        numbered, other_notes = _by_names(runs, paths, root, keep_numbers=True)
        if not _repeated_seeds(numbered) and min(Counter(map(_cell, numbered)).values()) > 1:
            named, notes = numbered, other_notes
    named = _by_settings(named)
    if repeated := _repeated_seeds(named):
        notes.append(f"{count(repeated, 'run')} repeat a seed, and count as seeds of their own")
    for note in notes:
        reading.note(root, note)
    return named


def layout_pattern(layout: str) -> tuple[re.Pattern[str], list[str]]:
    """The layout as a pattern for the start of a path, and the role of each of its groups."""
    roles, pattern = [], ""
    for piece in re.split(r"(\{[^{}]*\}|\*)", layout.strip("/")):
        if piece in ("{task}", "{env}", "{variant}", "{seed}"):
            roles.append(piece[1:-1].replace("task", "env"))
            pattern += r"([0-9]{1,18})" if piece == "{seed}" else r"([^/]+?)"
        elif piece.startswith("{"):
            raise UsageError(f"--layout takes {{task}}, {{variant}}, {{seed}} and *, not {piece}")
        else:
            pattern += r"[^/]*" if piece == "*" else re.escape(piece)
    return re.compile(pattern + r"(?:/|(?:\.[A-Za-z]+)*$)"), roles


def mentions(text: str, task: str) -> re.Match[str] | None:
    """Where a task's name stands in the text, whatever its case and punctuation."""
    words = r"[\W_]*".join(map(re.escape, re.findall(r"[^\W_]+", task)))
    return re.search(rf"(?<![^\W_]){words}(?![^\W_])", text, re.I) if words else None


def _by_layout(run: RunHistory, path: RunPath, root: Path, layout: str) -> RunHistory:
    pattern, roles = layout_pattern(layout)
    match = pattern.match(path.log)
    if match is None:
        raise UsageError(f"{root}: {path.log} does not fit --layout {layout!r}; correct the layout")
    found = defaultdict(list)
    for role, text in zip(roles, match.groups(), strict=True):
        found[role].append(text)
    return replace(
        run,
        env="/".join(found["env"]) or run.env,
        variant="/".join(found["variant"]) or run.variant,
        seed=int(found["seed"][0]) if found["seed"] else _with_seed(run, path).seed,
    )


def _with_seed(run: RunHistory, path: RunPath) -> RunHistory:
    if run.seed is not None or not path.names:
        return run
    matches = list(_SEED.finditer("/".join(path.names)))
    seeds = [match[1] for match in matches] + [match[2] for match in matches]
    seeds += re.findall(r"^[0-9]{1,18}$", path.names[-1])
    return replace(run, seed=next((int(seed) for seed in seeds if seed), None))


def _stated_task(names: Sequence[str]) -> str | None:
    """A name such as `Hopper-v4` or the one after `task=`, but not `DrQ-v2` or `Model-v2`."""
    found = _GYM_ID.findall(_VARIANT_WORDS.sub("/", "/".join(names)))
    found += _NAMED_TASK.findall(_DATES_AND_IDS.sub("/", _SEED.sub("/", "/".join(names))))
    found = [name.rstrip("_") for name in found]
    return next((name for name in found if not _NOT_A_GYM_ID.fullmatch(name)), None)


def _by_names(
    runs: Sequence[RunHistory], paths: Sequence[RunPath], root: Path, *, keep_numbers: bool
) -> tuple[list[RunHistory], list[str]]:
    """Name the runs by the levels of their paths that tell them apart. Also returns notes."""
    has_tasks = sum(not run.env for run in runs) <= len(runs) / 10
    cleaned = _cleaned_names(runs, paths, has_tasks, keep_numbers)
    cells: list[Hashable] = [(run.env if has_tasks else None, run.variant) for run in runs]
    levels, notes = [], []
    for depth in range(max(map(len, cleaned))):
        level = [names[depth] if depth < len(names) else "" for names in cleaned]
        is_last = 2 * sum(len(names) == depth + 1 for names in cleaned) >= len(runs)
        finer: list[Hashable] = list(zip(cells, level, strict=True))
        if len(set(finer)) == len(set(cells)):
            continue
        if not is_last or not _name_seeds(level, cells, runs):
            levels.append(level)
            cells = finer
        elif not has_tasks and not levels and all(len(name) > 2 for name in level):
            notes.append(
                f"{listed(dict.fromkeys(level), 3)} are read as seeds; if they are tasks, say so"
                " with --layout '{task}'"
            )
    tasks = [""] * len(runs)
    if not has_tasks and levels:
        tasks, levels = _task_level(levels, root)
        if any(tasks) and not all(_TASK_WORDS.search(t) or _GYM_ID.search(t) for t in tasks):
            notes.append(
                f"{listed(dict.fromkeys(tasks), 3)} are read as tasks; if they are not, say what"
                f" each part of a path is, as in {LAYOUT_EXAMPLE}"
            )
    logged_as = {task: run.env for task, run in zip(tasks, runs, strict=True) if task and run.env}
    named = []
    for run, task, *parts in zip(runs, tasks, *levels, strict=True):
        known = [] if any(mentions(part, run.variant or "") for part in parts) else [run.variant]
        variant = "/".join(filter(None, (*known, *parts))) or None
        named.append(
            replace(run, env=run.env or logged_as.get(task, task or None), variant=variant)
        )
    return named, notes


def _cleaned_names(
    runs: Sequence[RunHistory], paths: Sequence[RunPath], has_tasks: bool, keep_numbers: bool
) -> list[list[str]]:
    """Each run's names without its seed, date, id and known task."""
    cleaned = []
    for run, path in zip(runs, paths, strict=True):
        names = []
        for depth, name in enumerate(path.names, 1):
            has_seed = bool(_SEED.search(name))
            name = _DATES_AND_IDS.sub("_", _SEED.sub("_", name))
            while has_tasks and (match := mentions(name, run.env or "")):
                name = f"{name[: match.start()]}_{name[match.end() :]}"
            name = _tidy(re.sub(r"(?i)(?<![a-z])(env|task|algo|agent)=", "", name))
            is_last = depth == len(path.names)
            if is_last and not has_seed and run.seed is not None:
                name = _tidy(re.sub(rf"(^|_){run.seed}$", "", name))
            if not keep_numbers:
                name = _tidy(_INDEX.sub("", name))
                if is_last and not has_seed and not _ends_in_a_known_name(name):
                    name = _tidy(_LAST_NUMBER.sub("", name))
            names.append(name)
        # In `a/log.csv` it is the folder that names the run.
        cleaned.append(names[:-1] if names[1:] and names[-1].lower() in _FILLER_WORDS else names)
    if not keep_numbers:
        # A word with a digit that only one run has is that run's id.
        times = Counter(word for names in cleaned for word in set("_".join(names[-1:]).split("_")))
        for names in filter(None, cleaned):
            words = names[-1].split("_")
            names[-1] = "_".join(w for w in words if times[w] > 1 or not _could_be_an_id(w))
    return cleaned


def _tidy(name: str) -> str:
    return "_".join(filter(None, (word.strip("-.") for word in re.split(r"[\s_,]+|--+", name))))


def _ends_in_a_known_name(name: str) -> bool:
    known = (match for words in (_VARIANT_WORDS, _GYM_ID) for match in words.finditer(name))
    return any(match.end() == len(name) for match in known)


def _could_be_an_id(word: str) -> bool:
    is_known = _VARIANT_WORDS.search(word) or _TASK_WORDS.search(word)
    return word.isalnum() and not word.isalpha() and not is_known


def _name_seeds(
    level: Sequence[str], cells: Sequence[Hashable], runs: Sequence[RunHistory]
) -> bool:
    """Whether the runs' own names only tell seeds apart, as `a.csv` and `b.csv` do."""
    times = Counter(zip(cells, level, strict=True))
    shared = sum(n for (_, name), n in times.items() if name and n > 1)
    seeds = [
        (cell, run.seed) for cell, run in zip(cells, runs, strict=True) if run.seed is not None
    ]
    return not (
        2 * shared >= len(runs)
        or (len(set(seeds)) < len(seeds) and all(level))
        or all("=" in name for name in level)
        or any(_differ_in(words, level, everywhere=True) for words in (_TASK_WORDS, _VARIANT_WORDS))
    )


def _differ_in(words: re.Pattern[str], level: Sequence[str], *, everywhere: bool = False) -> bool:
    """Whether the names differ in such words. With `everywhere`, each name must have one."""
    found = {tuple(words.findall(name.lower())) for name in set(level)}
    return len(found) > 1 and not (everywhere and () in found)


def _task_level(levels: list[list[str]], root: Path) -> tuple[list[str], list[list[str]]]:
    """Each run's task, and the levels that are left to name its variant."""

    def names_variants(level: list[str]) -> bool:
        is_setting = any(re.search(r"^$|=|^[-+.\de]+$|\d\.\d|\de-\d", name) for name in set(level))
        return is_setting or _differ_in(_VARIANT_WORDS, level)

    open_levels = [level for level in levels if not names_variants(level)]
    known = [level for level in open_levels if _differ_in(_TASK_WORDS, level)]
    known = known or [level for level in open_levels if not all(map(_VARIANT_WORDS.search, level))]
    if len(open_levels) > 1 and len(known) != 1:
        first, second = (listed(dict.fromkeys(level), 2) for level in open_levels[:2])
        raise UsageError(
            f"{root}: it is not clear whether the tasks are {first}, or {second}; say what each"
            f" part of a path is, as in {LAYOUT_EXAMPLE}"
        )
    if chosen := (known or open_levels):
        others = [level for level in levels if level is not chosen[0]]
        return _without_shared_words(chosen[0], root), others
    for level in levels:
        # Both in one name, as in `sac_cheetah` and `td3_cheetah`.
        variants = ["_".join(_VARIANT_WORDS.findall(name)) for name in level]
        tasks = [_tidy(_VARIANT_WORDS.sub("_", name)) for name in level]
        is_crossed = 1 < len(set(tasks)) < len(set(level))
        if all(variants) and all(tasks) and is_crossed and not names_variants(tasks):
            return tasks, [variants if other is level else other for other in levels]
    return [""] * len(levels[0]), levels


def _without_shared_words(tasks: list[str], root: Path) -> list[str]:
    """Take the algorithm and the group's own name out of the tasks, so that both sides agree."""
    tasks = [_tidy(_VARIANT_WORDS.sub("_", task)) or task for task in tasks]
    for word in (unpacked(root).stem, *_FILLER_WORDS):
        matches = [mentions(task, word) for task in tasks]
        if all(matches) and not _TASK_WORDS.search(word):
            rests = [_tidy(f"{m.string[: m.start()]}_{m.string[m.end() :]}") for m in matches if m]
            tasks = rests if all(rests) else tasks
    return tasks


def _by_settings(runs: list[RunHistory]) -> list[RunHistory]:
    """Where the same seeds ran under several configs, each config is a variant."""
    if not _repeated_seeds(runs):
        return runs
    keys = []
    for key in sorted({key for run in runs for key in run.config}):
        values = [(_cell(run), exact_text(run.config.get(key))) for run in runs]
        seeds = {(value, run.seed) for value, run in zip(values, runs, strict=True)}
        varies = len(set(values)) > len(set(map(_cell, runs)))
        if varies and len(seeds) > len(set(values)) and len(seeds) > len(_seeds(runs)):
            keys.append(key)
    split = []
    for run in runs:
        settings = [f"{key}={exact_text(run.config.get(key))}" for key in keys]
        split.append(replace(run, variant=" ".join(filter(None, (run.variant, *settings))) or None))
    return split


def _cell(run: RunHistory) -> tuple[str | None, str | None]:
    return run.env, run.variant


def _seeds(runs: Sequence[RunHistory]) -> set[Hashable]:
    return {(_cell(run), run.seed) for run in runs if run.seed is not None}


def _repeated_seeds(runs: Sequence[RunHistory]) -> int:
    return sum(run.seed is not None for run in runs) - len(_seeds(runs))
