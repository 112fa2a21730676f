"""A blind start."""

import torch

from torch_rtf.mixture.steps import Statistics, Steps


def first_statistics(em: Steps) -> Statistics:
    sources = em.activity.shape[-2]
    turns = (~em.z.is_silent).any(-2).cumsum(-1).unsqueeze(-2) % sources
    owns = turns == torch.arange(sources, device=turns.device).unsqueeze(-1)
    return em.statistics_of((owns * em.activity).unsqueeze(-2))
