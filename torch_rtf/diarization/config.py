"""Every number that diarization can be re-fitted by."""

from dataclasses import dataclass

from torch_rtf.mixture.place_config import PlaceConfig


@dataclass(frozen=True)
class DiarizationConfig(PlaceConfig):
    """The fields of :class:`PlaceConfig`, which find the places, and those that make turns of them.

    Args:
        off: The evidence below which a turn closes.
        pause: Offline, the longest pause that is bridged, in seconds.
        hold: Online, the seconds for which a speaker stays on.
        moving: How many times more a moving talker is like their last moments than their place.
        explained: Online, the share of a frame that a place must explain to learn from it.
        focus: Online, the least focus of a new place, from 0 for diffuse sound to 1 for a point.
        newcomer: Online, the evidence, summed over frames, after which a sound may be a new place.
        same_voice: The cosine between two embeddings above which they are one voice.
        misfit: The share of the delays between microphones that a geometry may leave unexplained.
    """

    off: float = 0.012
    pause: float = 0.35
    hold: float = 0.1
    moving: float = 1.15
    explained: float = 0.72
    newcomer: float = 2.0
    focus: float = 0.15
    same_voice: float = 0.85
    misfit: float = 0.1
