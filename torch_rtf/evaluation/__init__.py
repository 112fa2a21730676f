"""Scoring any method on any recordings, and comparing the results."""

from torch_rtf.evaluation.datasets import Item, Scene, from_folders, from_manifest, load
from torch_rtf.evaluation.evaluator import evaluate
from torch_rtf.evaluation.methods import (
    Batched,
    Meetings,
    Method,
    OracleMask,
    Output,
    Processed,
    Unprocessed,
)
from torch_rtf.evaluation.recognition import Whisper
from torch_rtf.evaluation.report import write_report
from torch_rtf.evaluation.scoring import Scorer
from torch_rtf.evaluation.summaries import Summary, summarise

__all__ = [
    "Batched",
    "Item",
    "Meetings",
    "Method",
    "OracleMask",
    "Output",
    "Processed",
    "Scene",
    "Scorer",
    "Summary",
    "Unprocessed",
    "Whisper",
    "evaluate",
    "from_folders",
    "from_manifest",
    "load",
    "summarise",
    "write_report",
]
