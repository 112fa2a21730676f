import numpy as np
import pytest
import soundfile
import torch

from tests.signals import error
from torch_rtf.acoustics.geometry import preset
from torch_rtf.io.fitting import fit_dictionary
from torch_rtf.io.responses import read_responses

RATE = 16_000
AZIMUTHS = np.arange(15, 360, 60.0)
PLACES = 1.2 * np.c_[np.cos(np.radians(AZIMUTHS)), np.sin(np.radians(AZIMUTHS)), 0 * AZIMUTHS]
MICROPHONES = preset("respeaker").numpy()
RIRS = np.sinc(np.arange(64) - 32 + (PLACES / 1.2 @ MICROPHONES.T / 343 * RATE)[..., None])
LISTENER = np.array([4, 3, 1.0])
# What lies ahead of a listener who looks along +y is at +y in the room, and their left is at -x.
TURNED = np.c_[-PLACES[:, 1], PLACES[:, 0], PLACES[:, 2]]
SPHERICAL = {"Type": "spherical", "Units": "degree, degree, metre"}
RADIANS = {"Type": "spherical", "Units": "radian, radian, meter"}
CONVENTIONS = {
    "spherical": {"SourcePosition": ("MC", [[a, 0, 1.2] for a in AZIMUTHS], SPHERICAL)},
    "radians": {"SourcePosition": ("MC", [[np.radians(a), 0, 1.2] for a in AZIMUTHS], RADIANS)},
    "off the origin, in other units": {
        "SourcePosition": ("MC", LISTENER + PLACES),
        "ListenerPosition": ("IC", 100 * LISTENER, {"Units": "centimetre"}),
    },
    "looking aside": {
        "SourcePosition": ("MC", LISTENER + TURNED),
        "ListenerPosition": ("IC", LISTENER),
        "ListenerView": ("IC", [0, 2, 0]),
    },
    "upside down": {
        "SourcePosition": ("MC", PLACES * [1, -1, 1]),
        "ListenerUp": ("IC", [0, 0, -1]),
    },
    "on a turntable": {
        "SourcePosition": ("IC", [1.2, 0, 0]),
        "ListenerView": ("MC", [[-a, 0, 1] for a in AZIMUTHS], SPHERICAL),
        "ListenerUp": ("IC", [0, 90, 1]),
    },
    "moving listener": {
        "SourcePosition": ("IC", LISTENER),
        "ListenerPosition": ("MC", LISTENER - PLACES),
    },
    "MultiSpeakerBRIR": {
        "Data.IR": ("MREN", RIRS.transpose(1, 0, 2)[None]),
        "Data.Delay": ("IRE", np.zeros((1, 4, 6))),
        "SourcePosition": ("IC", [0, 0, 0]),
        "EmitterPosition": ("ECI", PLACES[..., None]),
    },
    "SingleRoomMIMOSRIR, with a turned source": {
        "Data.IR": ("MRNE", RIRS.transpose(1, 2, 0)[None]),
        "SourcePosition": ("IC", LISTENER),
        "SourceView": ("IC", [0, -1, 0]),
        "ListenerPosition": ("IC", LISTENER),
        "EmitterPosition": ("ECI", TURNED[..., None]),
    },
}


def save_sofa(path, variables, **attributes):
    with pytest.importorskip("netCDF4").Dataset(path, "w") as sofa:
        sofa.setncatts(attributes)
        for name, (axes, values, *own) in variables.items():
            shape = (1,) * (len(axes) - np.ndim(values)) + np.shape(values)
            for axis, size in zip(axes, shape, strict=True):
                if axis not in sofa.dimensions:
                    sofa.createDimension(axis, size)
            sofa.createVariable(name, "f8", tuple(axes))[:] = values
            sofa[name].setncatts(own[0] if own else {})
    return path


def azimuths_of(found, **options):
    return fit_dictionary(found, n_fft=128, **options).angles[:, 0]


@pytest.mark.parametrize("name", CONVENTIONS)
def test_sofa_directions_are_the_listeners_own(tmp_path, name):
    variables = {"Data.IR": ("MRN", RIRS), "Data.SamplingRate": ("I", RATE)} | CONVENTIONS[name]
    found = read_responses(save_sofa(tmp_path / "a.sofa", variables))
    assert error(found.signals, RIRS) < 1e-6 and error(found.positions, PLACES) < 1e-6
    assert error(azimuths_of(found), AZIMUTHS) < 1e-5


def test_a_sofa_file_of_spectra_is_named(tmp_path):
    variables = {"Data.Real": ("MRN", RIRS), "Data.Imag": ("MRN", RIRS)}
    save_sofa(tmp_path / "a.sofa", variables, SOFAConventions="GeneralTF", DataType="TF")
    with pytest.raises(ValueError, match=r"spectra \(GeneralTF, TF\), and impulse responses"):
        read_responses(tmp_path / "a.sofa")


@pytest.mark.parametrize("microphones", [LISTENER + MICROPHONES, (LISTENER + MICROPHONES).T])
def test_an_npz_in_room_coordinates_states_the_arrays_place(tmp_path, microphones):
    np.savez(tmp_path / "a.npz", rir=RIRS, fs=RATE, src_pos=LISTENER + PLACES, mic_pos=microphones)
    assert error(azimuths_of(read_responses(tmp_path / "a.npz")), AZIMUTHS) < 1e-5


@pytest.mark.parametrize("place", [LISTENER, [-4, 3, 1], [2, -0.5, 0]])
def test_room_coordinates_alone_never_merge_talkers(tmp_path, place):
    np.savez(tmp_path / "a.npz", rir=RIRS, fs=RATE, positions=place + PLACES)
    found = read_responses(tmp_path / "a.npz")
    with pytest.warns(UserWarning, match="room coordinates.*centre="):
        dictionary = fit_dictionary(found, n_fft=128)
    assert dictionary.angles is None and dictionary.separation[0, 2] > 25
    assert error(azimuths_of(found, centre=list(place)), AZIMUTHS) < 1e-5


@pytest.mark.parametrize("kept", [slice(None), slice(2), slice(1, 4)])
def test_positions_around_the_array_are_trusted_at_any_distances(tmp_path, kept):
    stretch = 1 if kept == slice(2) else np.linspace(0.5, 2, 6)[:, None]
    np.savez(tmp_path / "a.npz", rir=RIRS[kept], fs=RATE, positions=(stretch * PLACES)[kept])
    assert error(azimuths_of(read_responses(tmp_path / "a.npz")), AZIMUTHS[kept]) < 1e-5


def test_a_folder_gets_its_positions_by_name(tmp_path):
    for name, rir in zip(("desk.wav", "door.flac"), RIRS, strict=False):
        soundfile.write(tmp_path / name, rir.T / 2, RATE)
    (tmp_path / "a.csv").write_text("id,file,x,y,z\n1,cal/Door.FLAC,0,1,0\n2,cal/desk.wav,2,0,0\n")
    found = read_responses(str(tmp_path), positions=str(tmp_path / "a.csv"))
    assert torch.equal(found.positions, torch.tensor([[2.0, 0, 0], [0, 1, 0]]))
