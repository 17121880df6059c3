"""Run `rlharness check` on a corpus of bugs and harmless refactors, and write the table.

Exit code 0: the chosen cases meet the target. 1: some do not. 2: bad usage.
"""

import argparse
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeVar

from benchmarks.corpus import table
from benchmarks.corpus.cases import FOLDER, Case, load_cases
from benchmarks.corpus.checks import (
    Answer,
    check_case,
    grade,
    load_answer,
    meets_target,
    save_answer,
)
from benchmarks.corpus.repositories import StaleCaseError

T = TypeVar("T")
CHECKOUT = FOLDER.parent.parent
PAGE = CHECKOUT / "docs" / "benchmarks.md"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="names or patterns, such as 'sb3-sac-*'")
    add("--quick", action="store_true", help="only the cases that the test suite runs")
    add("--jobs", type=int, default=2, help="cases at a time (default: 2)")
    add("--results", type=Path, default=CHECKOUT / "build" / "corpus", help="answers are kept here")
    add("--again", choices=("all", "wrong"), help="also run cases whose answer is kept")
    add("--docs", action="store_true", help="write the scores into docs/benchmarks.md too")
    add("--list", action="store_true", help="list the cases")
    add("--plain", action="store_true", help="test the cases' stated effects, without rlharness")
    return parser


def _each(
    cases: Sequence[Case], work: Callable[[Case, Path], T], jobs: int
) -> Iterator[tuple[Case, T]]:
    """Each thread has its own repositories, and keeps them so that their bases stay cached."""
    with tempfile.TemporaryDirectory(prefix="corpus-") as top:
        pool = ThreadPoolExecutor(jobs)
        try:
            futures = {
                pool.submit(lambda c: work(c, Path(top, str(threading.get_ident()))), case): case
                for case in cases
            }
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _test_effects(cases: Sequence[Case], jobs: int) -> bool:
    from benchmarks.corpus.plain_runs import agrees_with_effect, plain_distance  # Imports torch.

    agreed = []
    for case, distance in _each(cases, plain_distance, jobs):
        agreed.append(agrees_with_effect(case, distance))
        remark = "" if agreed[-1] else "  not the stated effect"
        print(f"{case.name:34} {case.effect:11} {distance:.0e}{remark}", flush=True)
    return all(agreed)


def _kept_answers(cases: Sequence[Case], folder: Path) -> dict[str, Answer]:
    return {case.name: answer for case in cases if (answer := load_answer(case, folder))}


def _check(corpus: Sequence[Case], chosen: Sequence[Case], options: argparse.Namespace) -> bool:
    folder: Path = options.results
    folder.mkdir(parents=True, exist_ok=True)
    kept = _kept_answers(chosen, folder)
    for case in (case for case in chosen if case.name in kept):
        is_wrong = not table.is_right(case, kept[case.name])
        if options.again == "all" or (options.again == "wrong" and is_wrong):
            (folder / f"{case.name}.json").unlink()
            del kept[case.name]
    to_run = [case for case in chosen if case.name not in kept]
    print(f"{len(to_run)} cases to run, {len(kept)} answers kept in {folder}", flush=True)
    try:
        for count, (case, answer) in enumerate(_each(to_run, check_case, options.jobs), 1):
            save_answer(case, answer, folder)
            outcome = f"{grade(case, answer):7} {answer['verdict']:12} {answer['seconds']:4.0f} s"
            where = table.evidence(answer).replace("`", "")
            print(f"{count:3}/{len(to_run)} {case.name:34} {outcome}  {where}", flush=True)
    finally:
        answers = _kept_answers(corpus, folder)
        (folder / "table.md").write_text(table.render(corpus, answers), "utf-8")
    if options.docs:
        page = table.with_results(PAGE.read_text("utf-8"), table.summary(corpus, answers))
        PAGE.write_text(page, "utf-8")
    short = [case.name for case in chosen if not meets_target(case, answers[case.name])]
    print(f"Table: {folder / 'table.md'}")
    print(f"Target missed by: {', '.join(short)}" if short else "Target met.")
    return not short


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    corpus = load_cases()
    patterns = options.patterns or ["*"]
    for pattern in patterns:
        if not any(fnmatch(case.name, pattern) for case in corpus):
            parser.error(f"no case matches {pattern!r}; see --list")
    chosen = [
        case
        for case in corpus
        if any(fnmatch(case.name, pattern) for pattern in patterns)
        and (case.quick or not options.quick)
    ]
    if not chosen or options.jobs < 1:
        parser.error("--jobs must be at least 1" if chosen else "none of those cases is quick")
    if options.list:
        print("\n".join(f"{c.name:34} {c.kind:14} {c.effect:11} {c.what}" for c in chosen))
        return 0
    # These checks do not belong on a team's tracking server.
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    try:
        if options.plain:
            return 0 if _test_effects(chosen, options.jobs) else 1
        return 0 if _check(corpus, chosen, options) else 1
    except (StaleCaseError, ModuleNotFoundError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
