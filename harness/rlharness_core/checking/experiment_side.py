"""A script: plan or train one seed of an experiment, inside an export and under the probe.

Arguments: `plan` or `train`, and the experiment as JSON. It answers in files beside the trace.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

PLAN_FILE = "plan.json"
REFUSAL_FILE = "refusal.txt"
ENV_STEPS_FILE = "env_steps.txt"


def _train(experiment: Any, folder: Path) -> None:
    from rlharness_core.experiments import configs, validation
    from rlharness_core.records.timings import is_timing
    from rlharness_core.running.single_seed import SingleSeedGroup
    from rlharness_core.running.updates import run_updates

    recorder = sys.modules["_rlharness_probe.install"].recorders[0]
    trainer_class = configs.import_object(experiment.trainer)
    config, _ = configs.build_config(trainer_class, experiment.settings)
    try:
        trainer = trainer_class(config, experiment.seeds[0])
    except Exception:
        validation.resolve(experiment)  # It names the usual causes in one line.
        raise
    group = SingleSeedGroup(trainer)
    with (folder / ENV_STEPS_FILE).open("wb", buffering=0) as progress:
        for update_index, update in enumerate(run_updates(group, config.total_env_steps)):
            kept = {name: value for name, value in update.metrics[0].items() if not is_timing(name)}
            recorder.metrics(update_index, kept)
            progress.write(b"%d\n" % update.env_steps)
    group.close()


def main(mode: str, description: str) -> None:
    from rlharness_core.experiments.experiment import Experiment
    from rlharness_core.experiments.validation import resolve
    from rlharness_core.probe.options import OPTIONS_VARIABLE
    from rlharness_core.records.errors import UsageError

    folder = Path(os.environ[OPTIONS_VARIABLE]).parent
    experiment = Experiment(**json.loads(description))
    try:
        if mode == "train":
            _train(experiment, folder)
        else:
            resolved = resolve(experiment, build=False)
            answer = {"settings": resolved.settings, "plan": resolved.plan, "notes": resolved.notes}
            (folder / PLAN_FILE).write_text(json.dumps(answer))
    except UsageError as error:
        (folder / REFUSAL_FILE).write_text(str(error), encoding="utf-8")
        raise SystemExit(str(error)) from None
