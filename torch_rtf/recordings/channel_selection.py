"""A cheap pass over a recording: its level, and the microphone that hears the talker best."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf.recordings.recording import Recording

_FRAME_SECONDS = 0.032
_FRAMES_PER_READ = 1024
_SHARE_OF_FRAMES = 0.25
# Range past this says nothing more about a microphone, and one that drops out has plenty.
_WIDEST_RANGE_DB = 40
# A microphone further below the median one is covered or dead, however clean it looks.
_LEVEL_TOLERANCE_DB = 15


class ChannelSelection(NamedTuple):
    level: Tensor  #: ``(item,)``, about the loudest frame's RMS; not finite if a sample is not
    quality: Tensor  #: ``(item, channel)``, about the SNR in dB; -inf for a silent microphone

    def best(self, preferred: int | None = None) -> Tensor:
        """``(item,)`` channels. The preferred one is kept unless it hardly hears the talker."""
        top, channel = self.quality.max(-1)
        if preferred is None:
            return channel
        return channel.masked_fill(
            self.quality[:, preferred] >= torch.minimum(0.3 * top, top - 1), preferred
        )


def _frame_levels(recording: Recording, frame: int) -> tuple[Tensor, Tensor]:
    """``(item, channel, frame)`` standard deviations, and the level."""
    first, step = recording.read(0, 1)[..., 0].detach(), frame * _FRAMES_PER_READ
    # Allocated once: small results kept between large reads would fragment the heap by gigabytes.
    levels = first.new_zeros(*first.shape, recording.samples // frame)
    size = first.new_zeros(len(first))
    for start in range(0, recording.samples, step):
        stretch = recording.read(start, min(start + step, recording.samples)).detach()
        count = stretch.shape[-1] // frame
        frames = stretch[..., : count * frame].unflatten(-1, (count, frame))
        means, own = frames.mean(-1, keepdim=True), levels[..., start // frame :][..., :count]
        own.copy_(torch.linalg.vector_norm(frames - means, dim=-1) / frame**0.5)
        sizes = torch.cat([own, means[..., 0].abs(), stretch[..., count * frame :].abs()], -1)
        torch.maximum(size, sizes.amax((-2, -1)), out=size)
    return levels.double(), size


def select_channels(recording: Recording, sample_rate: int) -> ChannelSelection:
    """Compares each microphone's level in the array's loudest and quietest frames."""
    frame = min(round(_FRAME_SECONDS * sample_rate), recording.samples)
    levels, size = _frame_levels(recording, frame)
    power = levels.square()
    share = power / power.mean(-1, keepdim=True)
    order = share.nan_to_num().mean(-2, keepdim=True).argsort(-1).expand_as(power)
    count = max(1, int(_SHARE_OF_FRAMES * power.shape[-1]))
    # The median shuns a microphone that is live for only part of the talk.
    loud = 10 * power.gather(-1, order[..., -count:]).median(-1).values.log10()
    quiet = 10 * power.gather(-1, order[..., :count]).mean(-1).log10()
    typical = loud.masked_fill(loud.isinf(), torch.nan).nanquantile(
        0.5, -1, True, interpolation="higher"
    )
    shortfall = (typical - loud - _LEVEL_TOLERANCE_DB).clamp(min=0)
    quality = (loud - quiet).clamp(max=_WIDEST_RANGE_DB) - shortfall
    # Mostly digital silence leaves only the overall level to go by.
    quality = quality.where(loud.isfinite(), power.sum(-1).log10() - 1000)
    return ChannelSelection(size, quality)
