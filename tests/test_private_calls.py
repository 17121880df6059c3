"""What is used of other libraries' insides. A failure names the file that a new release breaks.

Each claim runs in the interpreter in which its file does. Many of these names are patched or
waited for, so their loss would otherwise be silent.
"""

import json
import subprocess
import sys

import pytest

from tests.support import CHECKOUT, PYTHON

CORE = "harness/rlharness_core"
OF_THE_TRAINER = {
    f"{CORE}/execution/fork_server.py": ["at('runpy:_run_module_as_main')", "at('torch._dynamo')"],
    f"{CORE}/probe/wire/imports.py": [
        "type(at('gc:get_referents')(int.__dict__)[0]) is dict",
        "at('ctypes:pythonapi.PyType_Modified')",
    ],
    f"{CORE}/probe/hooks/identity.py": ["at('multiprocessing:current_process')()._identity == ()"],
    f"{CORE}/probe/hooks/lines.py": [
        "at('torch._dynamo.symbolic_convert:InstructionTranslatorBase.step')"
    ],
    f"{CORE}/probe/hooks/modules.py": [
        "'weight' in torch.nn.BatchNorm1d(1)._parameters",
        "'running_mean' in torch.nn.BatchNorm1d(1)._buffers",
    ],
    f"{CORE}/probe/libraries/altered_environments.py": [
        "at('gymnasium:make')('CartPole-v1')._max_episode_steps == 500"
    ],
    f"{CORE}/probe/libraries/autograd.py": [
        "torch.Tensor.backward.__module__ == 'torch._tensor'",
        "not torch._is_functional_tensor(x)",
        "not torch._C._functorch.is_functorch_wrapped_tensor(x)",
    ],
    f"{CORE}/probe/libraries/determinism.py": [
        "torch._C._set_deterministic_algorithms",
        "torch._C._set_deterministic_fill_uninitialized_memory",
        "torch._C._set_cudnn_deterministic and torch._C._set_cudnn_benchmark",
        "at('torch._inductor.config')",
    ],
    f"{CORE}/probe/libraries/generators.py": [
        "at('torch.jit._builtins:_register_builtin')",
        "at('torch.utils._python_dispatch:TorchDispatchMode')",
        "torch.ops.aten.rand.default._schema.name == 'aten::rand'",
        "at('numpy.random:rand').__self__ is at('numpy.random:mtrand._rand')",
        "at('random:random').__self__ is at('random:_inst')",
    ],
    f"{CORE}/probe/libraries/precision.py": ["torch.autocast('cpu')._enabled"],
    f"{CORE}/probe/libraries/ratios.py": [
        "(clamp := x.clamp(0.5, 2).grad_fn)._saved_min == 0.5 and clamp._saved_max == 2",
        "x.clamp(0.5, 2).grad_fn._saved_self == x",
    ],
    f"{CORE}/probe/libraries/samples.py": ["torch._C._functorch._add_batch_dim"],
    f"{CORE}/probe/libraries/seeding.py": ["at('multiprocessing.process:BaseProcess._bootstrap')"],
    f"{CORE}/probe/libraries/settings.py": ["at('argparse:ArgumentParser')()._actions"],
    f"{CORE}/probe/libraries/steps.py": [
        "torch.optim.Optimizer.profile_hook_step",
        "at('torch._dynamo:eval_frame') and at('torch._dynamo:disable')",
    ],
}
OF_OUR_OWN = {
    f"{CORE}/probe/libraries/loggers.py": [
        "at('mlflow.tracking._tracking_service.client:TrackingServiceClient.log_batch')"
    ],
    f"{CORE}/probe/libraries/settings.py": [
        "at('tyro._cli:cli')",
        "at('wandb.sdk.wandb_config:Config._sanitize')",
    ],
    f"{CORE}/probe/libraries/trackers.py": [
        "at('mlflow.tracking._tracking_service.utils:_resolve_tracking_uri')",
        "at('mlflow.tracking._tracking_service.utils:_tracking_store_registry.get_store')",
        "at('mlflow.tracking._model_registry.utils:_resolve_registry_uri')",
        "at('huggingface_hub.utils._http:hf_request_event_hook')",
    ],
    f"{CORE}/tracking/tracker.py": [
        "at('mlflow.store.artifact.artifact_repository_registry:get_artifact_repository')",
        "at('mlflow:MlflowClient')('sqlite:///m.db')._tracking_client.store.engine.dispose",
        "at('mlflow.environment_variables:MLFLOW_DISABLE_TELEMETRY').default is False",
        "at('mlflow.environment_variables:MLFLOW_HTTP_REQUEST_TIMEOUT').type is int",
    ],
    "studies/rlharness_studies/optuna_study.py": [
        "(study := at('optuna:create_study')()).ask() and study.trials[0]._trial_id == 0"
    ],
    "trainers/rlharness_trainers/envs/restorable.py": [
        "at('gymnasium.envs.box2d:LunarLander._destroy')",
        "hasattr(at('gymnasium:Env'), '_np_random_seed')",
    ],
    "trainers/rlharness_trainers/ppo/stacked.py": ["torch._fused_adam_"],
}
PROGRAM = """\
import json, sys
from pkgutil import resolve_name as at
import torch
x = torch.ones(1, requires_grad=True)
for file, claims in json.loads(sys.argv[1]).items():
    for claim in claims:
        try:
            assert eval(claim)
        except Exception as error:
            print(f"{file} needs {claim}: {error!r}")
"""


@pytest.mark.parametrize(
    ("python", "claims"),
    [(PYTHON, OF_THE_TRAINER), (sys.executable, OF_OUR_OWN)],
    ids=["the trainer's", "our own"],
)
def test_the_libraries_still_have_them(tmp_path, python, claims):
    assert all((CHECKOUT / file).exists() for file in claims)
    command = [python, "-c", PROGRAM, json.dumps(claims)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
