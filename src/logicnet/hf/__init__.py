"""Hugging Face classifiers that train, save, load and answer with their rules."""

from logicnet.hf.classifier import add_rules, word_starts
from logicnet.hf.loading import from_pretrained, pipeline

__all__ = ["add_rules", "from_pretrained", "pipeline", "word_starts"]
