"""An array's geometry, and which channels of a recording are its microphones."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from torch_rtf.acoustics.geometry import Geometry, checked_microphones, preset_key
from torch_rtf.io.reading import pick_channels

# Devices that record more channels than they have microphones: how many, and which are raw.
_RAW_CHANNELS = {
    "uma8": (8, [0, 1, 2, 3, 4, 5, 6]),
    "respeaker-v2": (6, [1, 2, 3, 4]),
    "respeaker-xvf3800": (6, [2, 3, 4, 5]),
}


def read_geometry(file_or_preset: Geometry) -> Tensor:
    """An array's microphone positions.

    Args:
        file_or_preset: A CSV, YAML, JSON, Acoular XML or ODAS file, or a preset's name such as
            ``"libricss"`` or ``"circle:6:0.046"``. Positions in metres are only checked.

    Returns:
        ``(channel, 3)`` in metres around their own centre, as float64.
    """
    return checked_microphones(file_or_preset)


def _device_channels(array: object, present: int, asked: list[int] | None, name: str) -> list[int]:
    """The raw channels of the device that a preset names, or all. Says which it takes."""
    model = preset_key(array) if isinstance(array, str) and not Path(array).is_file() else ""
    recorded, raw = _RAW_CHANNELS.get(model, (0, []))
    if recorded != present:
        return list(range(present))
    is_vague = str(array).lower() == "respeaker"
    hint = " For the XVF3800, use the preset respeaker-xvf3800." * is_vague
    if asked is None:
        warnings.warn(
            f"{name}: taking channels {raw}, the microphones of a {model}.{hint}", stacklevel=3
        )
    elif not set(asked) <= set(raw):
        warnings.warn(
            f"{name}: channels is {asked}, but the microphones of a {model} are {raw}.{hint}",
            stacklevel=3,
        )
    return raw


def pick_microphones(
    array: Geometry | int,
    present: int,
    channels: Sequence[int] | None = None,
    name: str = "The recording",
) -> tuple[list[int], Tensor | None]:
    """The channels of a recording to use, and where their microphones are.

    A device's preset takes the device's raw channels, and names them in a warning.

    Args:
        array: As for :func:`read_geometry`, or the channel count of a stored dictionary.
        present: How many channels the recording has.
        channels: Counted from 0. As many as the array has are its microphones, in its order. Fewer
            leave the other microphones out of the geometry too.
        name: What messages call the recording.

    Returns:
        The channels, and their ``(channel, 3)`` positions in metres; ``None`` for a channel count.
    """
    positions = None if isinstance(array, int) else read_geometry(array)
    count = array if isinstance(array, int) else len(positions)  # type: ignore[arg-type]
    asked = None if channels is None else pick_channels(channels, present, name)
    wired = _device_channels(array, present, asked, name)
    picked = wired if asked is None else asked
    if len(picked) == count:
        return picked, positions
    if positions is not None and len(wired) == count and {*picked} < {*wired} and len(picked) > 1:
        return picked, positions[[wired.index(each) for each in picked]]
    if len(picked) > count:
        remedy = f"Pick them with channels=[{','.join(map(str, range(count)))}]"
    elif present < count:
        remedy = "Check the array, or add --mic-files"
    elif positions is None:
        remedy = "Fit the dictionary to the same channels"
    else:
        remedy = "Pick at least two, and give a geometry of just those microphones"
    has = f"{name} has {present} channels"
    if asked is not None:
        has = f"channels picks {len(picked)} of the {present} in {name},"
    raise ValueError(f"{has} but the array has {count}. {remedy}.")
