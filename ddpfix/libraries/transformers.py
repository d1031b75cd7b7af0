"""Hugging Face transformers 5.27."""

from ddpfix.libraries.schema import Library, Preparer, Role, TrainerBase, Trait, each, keys
from ddpfix.libraries.torch import DDP, DP

# `prediction_step` is left out: its model is wrapped or not, depending on whether training came first.
_TRAINER = TrainerBase(
    hooks=("compute_loss", "training_step"), loss_hook="compute_loss", preparer=Preparer(ddp=DDP, dp=DP)
)

LIBRARY = Library(
    {
        **each("transformers", "Trainer Seq2SeqTrainer", _TRAINER),
        "transformers:unwrap_model": Role.UNWRAP,
    },
    traits={
        Trait.SETS_DEVICE: keys("transformers", "Seq2SeqTrainer Seq2SeqTrainingArguments Trainer TrainingArguments"),
        Trait.SHARDS_LOADERS: keys("transformers", "Seq2SeqTrainer Trainer"),
    },
)
