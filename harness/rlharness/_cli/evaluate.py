"""`rlharness evaluate`."""

import dataclasses
from argparse import ArgumentParser, Namespace

import rlharness
from rlharness._cli.shared import Outcome, add_python
from rlharness_core.records.text import count, listed, number


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, or the start of it")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: as the run evaluated")
    parser.add_argument("--video", metavar="FILE", help="film episodes into this .mp4 or .gif")
    parser.add_argument("--best", action="store_true", help="take the best evaluated checkpoint")
    add_python(parser)


def execute(arguments: Namespace) -> Outcome:
    result = rlharness.evaluate(
        arguments.run,
        episodes=arguments.episodes,
        video=arguments.video,
        best=arguments.best,
        python=arguments.python,
    )
    returns, stored = result.returns, result.stored_eval_return
    lines = [
        f"eval_return {number(result.eval_return)} over {count(len(returns), 'episode')}, "
        f"from {number(min(returns))} to {number(max(returns))}",
        f"  the checkpoint of env step {result.env_steps:,}",
    ]
    if stored == result.eval_return:
        lines.append("  the run itself logged exactly this")
    elif stored is not None:
        lines.append(f"  the run itself logged {stored!r}, and this is {result.eval_return!r}")
    if result.video:
        filmed = result.filmed_returns
        lines.append(
            f"  {result.video} shows {count(len(filmed), 'episode')}, "
            f"which scored {listed(map(number, filmed))}"
        )
    return Outcome("\n".join(lines), dataclasses.asdict(result))
