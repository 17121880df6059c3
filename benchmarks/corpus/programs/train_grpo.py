"""TRL's GRPO on a two-layer language model that is built from a config and learns to say "a"."""

import argparse
import os
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

WORDS = ["<pad>", "<eos>", *"abcdefgh"]


def share_of_a(completions: list[str], **_: object) -> list[float]:
    return [text.split().count("a") / max(len(text.split()), 1) for text in completions]


def main(seed: int, out: Path, saving: bool) -> None:
    vocabulary = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    vocabulary.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, pad_token="<pad>", eos_token="<eos>"
    )
    torch.manual_seed(seed)
    shape = GPT2Config(
        vocab_size=len(WORDS),
        n_positions=16,
        n_embd=16,
        n_layer=2,
        n_head=2,
        bos_token_id=1,
        pad_token_id=0,
        eos_token_id=1,
    )
    # TRL loads the reference model from the policy's path.
    model = out / f"model-{os.environ.get('RANK', 0)}"
    GPT2LMHeadModel(shape).save_pretrained(model, is_main_process=True)
    settings = GRPOConfig(
        output_dir=str(out),
        seed=seed,
        max_steps=16,
        learning_rate=3e-3,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        num_generations=4,
        num_iterations=2,
        max_completion_length=6,
        temperature=0.9,
        beta=0.1,
        sync_ref_model=True,
        ref_model_sync_steps=4,
        disable_dropout=True,
        bf16=False,
        use_cpu=True,
        save_strategy="steps" if saving else "no",
        save_steps=8,
        logging_steps=2 if saving else 10,
        report_to="tensorboard" if saving else "none",
        disable_tqdm=True,
    )
    prompts = [" ".join(WORDS[2 + i % 8 : 3 + i % 8 + i % 3]) for i in range(32)]
    trainer = GRPOTrainer(
        model=str(model),
        reward_funcs=share_of_a,
        args=settings,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
        processing_class=tokenizer,
    )
    trainer.train()
    if trainer.is_world_process_zero():
        torch.save(dict(trainer.model.named_parameters()), out / "final.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--saving", action="store_true")
    main(**vars(parser.parse_args()))
