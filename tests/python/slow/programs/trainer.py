"""Hugging Face's Trainer on a tiny GPT-2, as anyone would write it."""

import sys

import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2)
texts = (torch.randint(32, (64, 1)) + torch.arange(16)) % 32
trainer = transformers.Trainer(
    model=transformers.GPT2LMHeadModel(config),
    args=transformers.TrainingArguments(
        sys.argv[1], use_cpu=True, max_steps=6, logging_steps=1, learning_rate=1e-2, per_device_train_batch_size=4
    ),
    train_dataset=[{"input_ids": text, "labels": text} for text in texts],
)
trainer.train()
if trainer.is_world_process_zero():
    print("\nlosses", *(entry["loss"] for entry in trainer.state.log_history if "loss" in entry))
