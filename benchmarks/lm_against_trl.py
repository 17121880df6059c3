"""Set lm-ppo beside TRL's PPO: their gradients on one fixed batch, and their tokens a second.

TRL 1.12 is the last release that has PPO, so it goes into a folder of its own:

    pip install --no-deps --target build/trl trl==1.12.0
    PYTHONPATH=build/trl python benchmarks/lm_against_trl.py

Both do the same work in one process: float32, every layer trained, and a reference, a critic and a
reward model that each have a transformer of their own. See docs/benchmarks.md.
"""

import argparse
import contextlib
import copy
import io
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TRL_EXPERIMENTAL_SILENCE": "1"}

import datasets
import torch
import transformers
import trl
from torch.optim.optimizer import register_optimizer_step_pre_hook
from trl.experimental.ppo import PPOConfig, PPOTrainer, ppo_trainer

from rlharness_trainers.lm_ppo import LMPPO, LMPPOConfig
from rlharness_trainers.lm_ppo.tasks.sentiment import training_prompts

TOLERANCE = 1e-3


def scorer(name: str) -> Any:
    return transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=1)


def trl_twin(ours: LMPPO, updates: int, folder: str) -> PPOTrainer:
    """TRL's trainer with copies of our networks, and the same settings."""
    config, networks = ours.config, copy.deepcopy(ours._networks)
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    critic = scorer(config.reward)
    critic.transformer, critic.score = networks["critic"].transformer, networks["critic"].value
    prompts = datasets.Dataset.from_dict({"input_ids": tokenizer(training_prompts()).input_ids})
    minibatches = config.rollout_responses // config.minibatch_size
    arguments = PPOConfig(
        output_dir=folder,
        total_episodes=updates * config.rollout_responses,
        per_device_train_batch_size=config.minibatch_size,
        gradient_accumulation_steps=minibatches,
        num_mini_batches=minibatches,
        num_ppo_epochs=config.actor_epochs,
        response_length=config.max_new_tokens,
        temperature=config.temperature,
        kl_coef=config.kl_penalty,
        learning_rate=config.learning_rate,
        lr_scheduler_type="constant",
        adam_epsilon=config.adam_epsilon,
        vf_coef=2.0,  # TRL halves the squared error.
        bf16=False,
        gradient_checkpointing=False,
        use_cpu=True,
        num_sample_generations=0,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    return PPOTrainer(
        arguments,
        tokenizer,
        model=networks["actor"],
        ref_model=networks["reference"],
        reward_model=scorer(config.reward),
        value_model=critic,
        train_dataset=prompts,
        eval_dataset=prompts,
    )


def train_quietly(theirs: PPOTrainer) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        theirs.train()


@contextlib.contextmanager
def gradients_of(*modules: torch.nn.Module) -> Iterator[list[list[torch.Tensor]]]:
    """For each module, its whole gradient before each optimizer step that trains it."""
    recorded: list[list[torch.Tensor]] = [[] for _ in modules]

    def record(*_: object) -> None:
        for module, steps in zip(modules, recorded, strict=True):
            if parts := [one.grad.flatten() for one in module.parameters() if one.grad is not None]:
                steps.append(torch.cat(parts))

    with register_optimizer_step_pre_hook(record):
        yield recorded


def agreement(config: LMPPOConfig, folder: str) -> dict[str, float]:
    """Relative errors over two epochs on one batch, whose prompts differ in length.

    Its responses all reach the length limit: TRL puts the score of a shorter one a token later.
    """
    sizes = {"rollout_responses": 4, "minibatch_size": 4, "critic_minibatch_size": 4}
    ours = LMPPO(replace(config, **sizes, max_new_tokens=8, adam_epsilon=1e-3), seed=0)
    ours.update()  # Now the actor differs from the reference, and the values from 0.
    for learner in ours._learners.values():
        learner._optimizer.state.clear()
    theirs = trl_twin(ours, 1, folder)
    generation, _, scores = ours._respond(ours._prompts[:4], ours._generator)
    rollout = ours._estimate_advantages(generation, scores)
    prompts, prompt_mask, responses, mask = generation.sequences
    assert mask.all()
    assert not prompt_mask.all()
    with gradients_of(ours._networks["actor"], ours._networks["critic"]) as our_gradients:
        metrics = ours._train_actor(rollout, 1.0) | ours._train_critic(rollout, 1.0)

    padding = theirs.processing_class.pad_token_id
    queries = prompts.masked_fill(~prompt_mask, padding)
    tokens = torch.cat((queries, responses), dim=1)
    logits = ppo_trainer.forward(theirs.policy_model, tokens, padding).logits.detach()
    sampled = tokens, logits[:, queries.shape[1] - 1 : -1] / config.temperature
    get_reward, masked_whiten, whitened = ppo_trainer.get_reward, ppo_trainer.masked_whiten, []

    def our_scores(model: Any, *rest: Any) -> Any:
        is_reward = model is theirs.reward_model
        return (None, torch.tensor(scores), None) if is_reward else get_reward(model, *rest)

    def keep_advantages(*arguments: Any) -> torch.Tensor:
        whitened.append(masked_whiten(*arguments))
        return whitened[0]

    theirs.dataloader = [{"input_ids": queries}]
    replaced = {"batch_generation": lambda *_: sampled, "get_reward": our_scores}
    with (
        mock.patch.multiple(ppo_trainer, **replaced, masked_whiten=keep_advantages),
        gradients_of(theirs.policy_model, theirs.value_model) as their_gradients,
    ):
        train_quietly(theirs)
    logged = theirs.state.log_history[0]
    print(f"clip fraction {metrics['clip_fraction']:.2f}, KL {logged['objective/kl']:.3f}")
    pairs = {
        "advantages": (rollout.advantages, whitened[0]),
        "policy loss": (metrics["policy_loss"], logged["loss/policy_avg"]),
        "value loss": (metrics["value_loss"], 2 * logged["loss/value_avg"]),
        "actor's gradients": (torch.cat(our_gradients[0]), torch.cat(their_gradients[0])),
        "critic's gradients": (torch.cat(our_gradients[1]), torch.cat(their_gradients[1])),
    }
    return {name: relative_error(*map(torch.as_tensor, pair)) for name, pair in pairs.items()}


def relative_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours - theirs).square().sum().sqrt() / theirs.square().sum().sqrt())


def tokens_per_second(config: LMPPOConfig, rounds: int, folder: str) -> dict[str, float]:
    """By CPU time. The two take turns, an update each, and the first round is not timed."""
    ours = LMPPO(config, seed=0)
    theirs = trl_twin(ours, 1, folder)
    their_tokens = config.rollout_responses * config.max_new_tokens
    tokens, seconds = torch.zeros(2), torch.zeros(2)
    for index in range(rounds + 1):
        before, began = ours.env_steps, time.process_time()
        ours.update()
        between = time.process_time()
        train_quietly(theirs)
        if index:
            tokens += torch.tensor([ours.env_steps - before, their_tokens])
            seconds += torch.tensor([between - began, time.process_time() - between])
    return dict(zip(("lm-ppo", f"TRL {trl.__version__}"), (tokens / seconds).tolist(), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="one of GPT-2's family")
    parser.add_argument("--rounds", type=int, default=3, help="timed updates; 0 times none")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        scorer(arguments.model).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(arguments.model).save_pretrained(folder)
        config = LMPPOConfig(
            model=arguments.model,
            prompts=f"{training_prompts.__module__}:training_prompts",
            reward=folder,
            critic="model",
            rollout_responses=16,
            minibatch_size=16,
            max_new_tokens=16,
            temperature=0.7,
            actor_epochs=2,
            max_gradient_norm=None,
        )
        errors = agreement(config, folder)
        for name, error in errors.items():
            print(f"{name}: relative error {error:.1e}")
        rates = tokens_per_second(config, arguments.rounds, folder) if arguments.rounds else {}
        for name, rate in rates.items():
            print(f"{name}: {rate:.1f} generated tokens a second")
    is_level = not rates or rates["lm-ppo"] == max(rates.values())
    return 0 if is_level and max(errors.values()) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
