import numpy as np
import pytest
import torch

pytest.importorskip("soundfile")

import soundfile

from torch_rtf.evaluation import Scorer
from torch_rtf.experiments import ito
from torch_rtf.experiments.corpus import BUNDLED, utterances_in
from torch_rtf.experiments.mixing import Noise


def test_meetings_have_four_to_six_talkers_and_never_the_calibration_speech(monkeypatch):
    monkeypatch.setattr(ito.Protocol, "_responses", lambda _, at, *__: torch.randn(len(at), 2, 9))
    corpus = utterances_in(BUNDLED)[::5]
    protocol = ito.Protocol(
        ito.Room((6, 5, 3), 0.2), None, corpus, Noise(1, -30), 10, 20, None, [], Scorer(), 0
    )
    for index in range(3):
        with pytest.warns(UserWarning, match="share one"):
            meeting = protocol.meeting(index)
        assert len(meeting.names) == 4 + index
        assert corpus[-1].text not in [each.text for each in meeting.scene.transcript]


def test_a_corpus_of_array_recordings_is_refused(tmp_path):
    soundfile.write(tmp_path / "a-1.wav", np.eye(99, 4), 16_000)
    with pytest.raises(ValueError, match=r"a-1\.wav has 4 channels"):
        utterances_in(tmp_path)
