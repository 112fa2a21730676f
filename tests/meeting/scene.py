"""A short simulated meeting of the bundled voices."""

from functools import cache

import torch

from torch_rtf.acoustics.geometry import preset
from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import BUNDLED, by_speaker, utterances_in
from torch_rtf.experiments.mixing import Noise, around_the_walls, generator_for
from torch_rtf.experiments.rooms import Room

RATE = 16_000
AZIMUTHS = {"cori": 32.0, "john": 125.0, "ljspeech": 281.0}


@cache
def meeting(array="libricss", sway=0.0, snr_db=15):
    """What is heard, the true segments, and the noise alone. Every other turn is ``sway`` aside."""
    with torch.device("cpu"):
        generator = generator_for(0)
        room = Room((5.5, 4.6, 2.7), 0.3)
        centre = torch.tensor([2.6, 2.2, 0.8])
        turns = meetings.random_turns(by_speaker(utterances_in(BUNDLED)), 18, RATE, generator)
        azimuths = torch.tensor([*AZIMUTHS.values()])
        azimuths = torch.cat([azimuths, azimuths + sway / 1.1 * 57.3])
        seats = centre + 1.1 * unit_vectors(azimuths, torch.full((6,), 20.0))
        rirs = room.cached(
            centre + preset(array), torch.cat([seats, around_the_walls(room.size, 1, generator)])
        )
        noise = Noise(1, -15).heard(
            rirs[6:], turns[-1].start + len(turns[-1].speech) + 4321, generator
        )
        swayed = [
            t._replace(speaker=t.speaker + "'" * (sway > 0 and n >= 3)) for n, t in enumerate(turns)
        ]
        heard = meetings.hear(
            swayed, [*AZIMUTHS, *(f"{n}'" for n in AZIMUTHS)], rirs[:6], noise, snr_db, RATE
        )
        return heard, meetings.reference_segments(turns, RATE), noise
