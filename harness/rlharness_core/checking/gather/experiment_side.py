"""A script: plan or train one seed of an experiment, inside an export and under the probe.

Arguments: `plan` or `train`, the experiment as JSON, and a folder for its last checkpoint.
It answers in files beside the trace.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

PLAN_FILE = "plan.json"
REFUSAL_FILE = "refusal.txt"
ENV_STEPS_FILE = "env_steps.txt"
_EVALUATION_EPISODES = 2


def _train(experiment: Any, folder: Path, out: Path) -> None:
    from rlharness_core.experiments import configs, validation
    from rlharness_core.running import checkpoints, evaluation
    from rlharness_core.running.single_seed import SingleSeedGroup
    from rlharness_core.running.updates import run_updates

    logs = sys.modules["_rlharness_probe.install"].logs
    log_metrics = partial(
        sys.modules["_rlharness_probe.libraries.loggers"].log_metrics,
        logs["streams"],
        "the trainer's metrics",
    )
    trainer_class = configs.import_object(experiment.trainer)
    config, _ = configs.build_config(trainer_class, experiment.settings)
    record_numbers = sys.modules["_rlharness_probe.libraries.settings"].record_numbers
    record_numbers(logs["process"], configs.config_settings(config), "{}=".format)
    try:
        trainer = trainer_class(config, experiment.seeds[0])
    except Exception:
        validation.resolve(experiment)  # It names the usual causes in one line.
        raise
    group = SingleSeedGroup(trainer)
    with (folder / ENV_STEPS_FILE).open("wb", buffering=0) as progress:
        for update in run_updates(group, config.total_env_steps):
            log_metrics(update.env_steps, update.metrics[0])
            progress.write(b"%d\n" % update.env_steps)
    if experiment.eval_episodes and (hasattr(trainer, "policy") or hasattr(trainer, "evaluate")):
        episodes, seeds = (
            min(experiment.eval_episodes, _EVALUATION_EPISODES),
            {0: experiment.seeds[0]},
        )
        (mean,) = evaluation.mean_returns(group, trainer_class, config, seeds, episodes).values()
        log_metrics(group.env_steps, {"eval_return": mean})
    if hasattr(trainer, "state_dict"):
        checkpoints.write_checkpoint(trainer.state_dict(), out)
    group.close()


def main(mode: str, description: str, out: str) -> None:
    from rlharness_core.experiments.experiment import Experiment
    from rlharness_core.experiments.validation import resolve
    from rlharness_core.probe.wire.options import OPTIONS_VARIABLE
    from rlharness_core.records.errors import UsageError

    folder = Path(os.environ[OPTIONS_VARIABLE]).parent
    experiment = Experiment(**json.loads(description))
    try:
        if mode == "train":
            _train(experiment, folder, Path(out))
        else:
            resolved = resolve(experiment, build=False)
            answer = {"settings": resolved.settings, "plan": resolved.plan, "notes": resolved.notes}
            (folder / PLAN_FILE).write_text(json.dumps(answer))
    except UsageError as error:
        (folder / REFUSAL_FILE).write_text(str(error), encoding="utf-8")
        raise SystemExit(str(error)) from None
