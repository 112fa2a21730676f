"""The probabilistic spatial dictionary (Ito et al., 2017): a density for each talker position."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_rtf import storage
from torch_rtf.acoustics import geometry, propagation
from torch_rtf.acoustics.stft import check_n_fft
from torch_rtf.checks import (
    batch_shape,
    check_choice,
    check_integer,
    check_number,
    check_sample_rate,
)
from torch_rtf.kernels.precision import matmul, real_dtype
from torch_rtf.mixture import densities, entries
from torch_rtf.mixture.densities import DENSITIES, Components

_FRAME_SECONDS = 0.064


def _angles_between(points: Tensor) -> Tensor:
    """Degrees, for unit vectors or for their shadows on a line array."""
    return 2 * ((points[:, None] - points).norm(dim=-1) / 2).clamp(max=1).asin().rad2deg()


def _grid(
    azimuths: int | Sequence[float], elevations: float | Sequence[float], axis: Tensor | None
) -> Tensor:
    """``(position, 2)`` degrees. A line array gets half a circle: the rest is its mirror image."""
    if not isinstance(azimuths, int):
        around = torch.as_tensor(azimuths, dtype=torch.float64).flatten()
    else:
        count = check_integer("azimuths", azimuths, 2, entries.MOST_ENTRIES)
        around = torch.arange(count, dtype=torch.float64) * (360 / count)
        if axis is not None:
            cosines = torch.linspace(1, -1, count // 2 + 1, dtype=torch.float64)
            around = (cosines.acos() + torch.atan2(axis[1], axis[0])).rad2deg()
    grid = torch.cartesian_prod(
        torch.as_tensor(elevations, dtype=torch.float64).flatten(), around % 360
    ).flip(-1)
    if not grid.isfinite().all() or (grid[:, 1].abs() > 90).any():
        raise ValueError("azimuths and elevations must be finite degrees, the latter within ±90.")
    return grid


class SpatialDictionary(nn.Module):
    """Made by :meth:`from_geometry`, :meth:`from_rirs`, :meth:`from_recordings` or :meth:`load`."""

    #: Watson: ``(entry, freq, channel, 2)``, √κ a. cACG: ``(entry, freq, channel, channel, 2)``, a
    #: square root of B, so that training keeps B definite.
    roots: Tensor
    separation: Tensor  #: ``(position, position)`` in degrees; position ``p`` is entry ``p + 1``
    angles: Tensor | None  #: ``(position, 2)``, azimuth and elevation in degrees

    def __init__(
        self,
        roots: Tensor,
        separation: Tensor,
        angles: Tensor | None,
        sample_rate: int,
        *,
        is_physical: bool,
        mirror: float | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("roots", roots)
        self.register_buffer("separation", separation)
        self.register_buffer("angles", angles)
        self.sample_rate, self.is_physical = sample_rate, is_physical
        self.mirror = mirror  #: the azimuth of a line array's axis
        self.density = "watson" if roots.ndim == 4 else "cacg"
        self.channels, self.n_fft = roots.shape[2], 2 * (roots.shape[1] - 1)
        self.hop_length = self.n_fft // 4

    @classmethod
    def _from_entries(
        cls,
        table: Tensor,
        separation: Tensor,
        angles: Tensor | None,
        sample_rate: int,
        noise: Tensor | None,
        *,
        is_physical: bool,
        exact: bool,
        trainable: bool,
    ) -> Self:
        if noise is not None:
            scatter = entries.scatters(
                [noise], "noise", 2 * (table.shape[1] - 1), are_responses=False
            )[0]
            if scatter.shape[-1] != table.shape[2]:
                raise ValueError(
                    f"noise has {scatter.shape[-1]} channels, but the array has {table.shape[2]}."
                )
            table[0] = entries.learned_noise(
                scatter, "watson" if table.ndim == 3 else "cacg", exact
            )
        roots = table if table.ndim == 3 else torch.linalg.cholesky(table)
        pairs = torch.view_as_real(roots.to(torch.complex64).contiguous())
        angles = None if angles is None else angles.to(pairs)
        made = cls(pairs, separation.to(pairs), angles, sample_rate, is_physical=is_physical)
        return made.make_trainable() if trainable else made

    @classmethod
    def from_geometry(
        cls,
        mic_positions: Tensor | Sequence[Sequence[float]] | str,
        sample_rate: int,
        *,
        n_fft: int | None = None,
        density: str = "cacg",
        azimuths: int | Sequence[float] = 36,
        elevations: float | Sequence[float] = 20.0,
        distance: float | None = None,
        noise: Tensor | None = None,
        trainable: bool = False,
    ) -> Self:
        """Physical entries.

        Args:
            mic_positions: ``(channel, 3)`` in metres, or a preset's name.
            sample_rate: In Hz.
            n_fft: The default is about 64 ms. The hop is a quarter of it.
            density: ``"cacg"``, or the paper's ``"watson"``.
            azimuths: How many around the array, or a list in degrees.
            elevations: In degrees above the x-y plane. Each goes with every azimuth.
            distance: In metres, for spherical waves. The default is plane waves.
            noise: A ``(channel, sample)`` recording of noise alone, to learn entry 0 from.
            trainable: Whether the entries are parameters.
        """
        sample_rate = check_sample_rate(sample_rate)
        microphones = geometry.checked_microphones(mic_positions)
        n_fft = check_n_fft(n_fft, sample_rate, _FRAME_SECONDS)
        axis = geometry.line_axis(microphones)
        aperture = 2 * float(microphones.norm(dim=-1).max())
        if distance is not None:
            distance = check_number("distance", distance, aperture)
        with torch.device(microphones.device):
            angles = _grid(azimuths, elevations, axis)
            hertz = torch.arange(n_fft // 2 + 1, dtype=torch.float64) * (sample_rate / n_fft)
        entries.check_size(len(angles), len(hertz), len(microphones))
        directions = propagation.unit_vectors(*angles.T)
        steering = propagation.steering_vectors(microphones, directions, hertz, distance)
        diffuse = propagation.diffuse_coherence(microphones, hertz).to(steering.dtype)
        table = entries.physical(
            steering, diffuse, hertz, aperture, check_choice("density", density, DENSITIES)
        )
        seen = propagation.unit_vectors(angles[:, 0], angles[:, 1] - angles[:, 1].mean())
        if axis is not None:
            warnings.warn(
                "A line array cannot tell front from back: "
                "each azimuth stands for its mirror image too.",
                stacklevel=2,
            )
            seen = (seen @ axis).unsqueeze(-1)
        made = cls._from_entries(
            table,
            _angles_between(seen),
            angles,
            sample_rate,
            noise,
            is_physical=True,
            exact=True,
            trainable=trainable,
        )
        made.mirror = None if axis is None else float(axis[1].atan2(axis[0]).rad2deg())
        return made

    @classmethod
    def from_recordings(
        cls,
        recordings: Tensor | Iterable[Tensor],
        sample_rate: int,
        *,
        positions: Tensor | None = None,
        n_fft: int | None = None,
        density: str = "cacg",
        noise: Tensor | None = None,
        exact: bool = True,
        trainable: bool = False,
        are_responses: bool = False,
    ) -> Self:
        """Data-driven entries, from one clean ``(channel, sample)`` recording for each position.

        Args:
            positions: ``(position, 3)`` from the array's centre, which gives speakers azimuths.
            exact: ``False`` takes the paper's formula for a Watson's κ.
            are_responses: What :meth:`from_rirs` sets. The other options are as in
                :meth:`from_geometry`.
        """
        sample_rate, angles = check_sample_rate(sample_rate), None
        n_fft = check_n_fft(n_fft, sample_rate, _FRAME_SECONDS)
        scatter = entries.scatters(
            recordings, "the calibration", n_fft, are_responses=are_responses
        )
        table = entries.learned(scatter, check_choice("density", density, DENSITIES), exact)
        if positions is None:
            separation = entries.separation_by_likeness(
                scatter[:, : 1 + 4000 * n_fft // sample_rate]
            )
        else:
            points = nn.functional.normalize(
                geometry.checked_sources(positions, len(scatter)), dim=-1
            )
            angles = torch.stack(
                [
                    points[:, 1].atan2(points[:, 0]) % (2 * torch.pi),
                    points[:, 2].clamp(-1, 1).asin(),
                ],
                -1,
            ).rad2deg()
            separation = _angles_between(points)
        return cls._from_entries(
            table,
            separation,
            angles,
            sample_rate,
            noise,
            is_physical=False,
            exact=exact,
            trainable=trainable,
        )

    @classmethod
    def from_rirs(cls, rirs: Tensor | Iterable[Tensor], sample_rate: int, **options: Any) -> Self:
        """As :meth:`from_recordings`, from ``(position, channel, tap)`` impulse responses."""
        return cls.from_recordings(rirs, sample_rate, are_responses=True, **options)

    def make_trainable(self) -> Self:
        self.roots = nn.Parameter(self.roots)
        return self

    def save(self, path: storage.AnyPath) -> None:
        names = "sample_rate", "n_fft", "hop_length", "channels", "density", "is_physical", "mirror"
        storage.save(
            path, "dictionary", self.state_dict(), **{name: getattr(self, name) for name in names}
        )

    @classmethod
    def load(cls, path: storage.AnyPath) -> Self:
        state, settings = storage.load(path, "dictionary")
        tensors = state["roots"], state["separation"], state.get("angles")
        return cls(
            *tensors,
            settings["sample_rate"],
            is_physical=settings["is_physical"],
            mirror=settings["mirror"],
        )

    def check_signal(self, name: str, channels: int, device: torch.device) -> None:
        if channels != self.channels:
            raise ValueError(f"{name} has {channels} channels, but the array has {self.channels}.")
        if device != self.roots.device:
            raise ValueError(
                f"{name} is on {device}, but the dictionary is on {self.roots.device}."
            )

    def position_nearest(self, azimuth: float) -> int:
        """On a line array, to the azimuth or to its mirror image."""
        assert self.angles is not None
        options = [azimuth] if self.mirror is None else [azimuth, 2 * self.mirror - azimuth]
        closeness = (self.angles[:, :1] - self.angles.new_tensor(options)).deg2rad().cos()
        return int(closeness.amax(1).argmax())

    def complex_roots(self, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.view_as_complex(self.roots.to(dtype))

    def components_of(self, roots: Tensor) -> Components:
        """For any part of :meth:`complex_roots`: some entries, bins or microphones."""
        if self.density == "watson":
            return densities.watson(roots)
        return densities.cacg(matmul(roots, roots.mH), 0.0)

    def components_for(self, specgram: Tensor) -> Components:
        self.check_signal("specgram", specgram.shape[-3], specgram.device)
        if specgram.shape[-2] != self.roots.shape[1]:
            raise ValueError(
                f"specgram has {specgram.shape[-2]} bins, "
                f"but the dictionary has {self.roots.shape[1]}. "
                f"Use an STFT with n_fft={self.n_fft} at {self.sample_rate} Hz."
            )
        return self.components_of(self.complex_roots(real_dtype(specgram)))

    def forward(self, specgram: Tensor) -> Tensor:
        """``(..., channel, freq, time)`` to log densities ``(..., entry, freq, time)``.

        Entry 0 is the noise. A silent bin has the uniform density in every entry.
        """
        batch_shape(specgram=specgram)
        return densities.evaluate(self.components_for(specgram), densities.directions_of(specgram))[
            0
        ]

    def extra_repr(self) -> str:
        return (
            f"positions={len(self.separation)}, channels={self.channels}, density={self.density}, "
            f"sample_rate={self.sample_rate}, n_fft={self.n_fft}"
        )
