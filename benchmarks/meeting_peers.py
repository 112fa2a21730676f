"""The separation of a meeting against its peers: guided by the true turns, and in constant talk."""

import time
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from benchmarks import measured
from benchmarks.measure import print_table
from benchmarks.measured import RATE
from torch_rtf import MeetingSeparator, evaluation
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation import Output, Scene, Scorer, Whisper
from torch_rtf.evaluation.summaries import estimate
from torch_rtf.experiments.catalogue import items_of
from torch_rtf.io.clips import utterances

MEETINGS = (0, 3, 4, 13)
_N_FFT, _TAPS, _DELAY, _STEPS, _BAND, _CONTEXT = 1024, 10, 2, 10, 16, 15


def _stft(waveform: Tensor, n_fft: int) -> Tensor:
    return torch.stft(waveform, n_fft, window=torch.hann_window(n_fft), return_complex=True)


def _istft(specgram: Tensor, n_fft: int, samples: int) -> Tensor:
    return torch.istft(specgram, n_fft, window=torch.hann_window(n_fft), length=samples)


def _nara_wpe(specgram: Tensor, taps: int, delay: int) -> Tensor:
    """``(channel, freq, time)`` to ``(freq, channel, time)``."""
    from nara_wpe.wpe import wpe_v8

    by_bin = specgram.transpose(0, 1).contiguous().numpy()
    return torch.from_numpy(wpe_v8(by_bin, taps=taps, delay=delay, iterations=3)).cfloat()


def _guided_masks(dry: Tensor, activity: Tensor) -> Tensor:
    """A cACG mixture in plain torch, with each bin's own weights: ``(freq, class, time)``."""
    channels, identity = dry.shape[1], torch.eye(dry.shape[1])
    z = (dry / dry.abs().square().sum(1, keepdim=True).sqrt().clamp(min=1e-12))[:, None]
    masks, forms = (activity / activity.sum(0)).expand(len(dry), -1, -1), torch.ones(())
    for _ in range(_STEPS):
        scatter = (z * (masks / forms)[:, :, None]) @ z.mH
        level = scatter.diagonal(0, -2, -1).real.mean(-1)[..., None, None]
        root = torch.linalg.cholesky(scatter / level + 1e-5 * identity)
        white = torch.view_as_real(torch.linalg.inv(root) @ z).square()
        forms = white.sum(2).sum(-1).clamp(min=1e-10)
        log_determinant = 2 * root.diagonal(0, -2, -1).real.log().sum(-1, keepdim=True)
        prior = (masks.mean(-1, keepdim=True).clamp(min=1e-10) * activity).log()
        masks = (prior - log_determinant - channels * forms.log()).softmax(1)
    return masks


def gss_peer(waveform: Tensor, segments: list[Segment]) -> Output:
    """nara_wpe, a guided cACG mixture and Souden's MVDR, after Boeddeker et al. (2018).

    WPE and EM run once for the whole waveform, and only the beamformer is each turn's own.
    """
    names, hop = list(dict.fromkeys(each.speaker for each in segments)), _N_FFT // 4
    dry = _nara_wpe(_stft(waveform, _N_FFT), _TAPS, _DELAY)
    turns = [
        (names.index(name), slice(int(start * RATE / hop), int(end * RATE / hop) + 1))
        for start, end, name in utterances(segments)
    ]
    activity = torch.zeros(len(names) + 1, dry.shape[-1])
    activity[-1] = 1
    for speaker, frames in turns:
        activity[speaker, frames] = 1
    masks = torch.cat([_guided_masks(band, activity) for band in dry.split(_BAND)])
    beams = dry.new_zeros(len(names), len(dry), dry.shape[-1])
    for speaker, frames in turns:
        own, mask = dry[..., frames].cdouble(), masks[:, speaker, None, frames]
        speech, noise = ((own * each) @ own.mH for each in (mask, 1 - mask))
        level = (speech + noise).diagonal(0, -2, -1).real.mean(-1)[:, None, None]
        ratio = torch.linalg.solve(noise + 1e-6 * level * torch.eye(own.shape[1]), speech)
        weights = ratio[..., :1] / ratio.diagonal(0, -2, -1).sum(-1)[:, None, None]
        beams[speaker, :, frames] = (weights.nan_to_num(0).mH @ own)[:, 0].cfloat()
    return Output(_istft(beams, _N_FFT, waveform.shape[-1]), segments, names)


def gss_peer_by_turn(waveform: Tensor, segments: list[Segment]) -> Output:
    """The same as ``gss`` runs it: everything again for each turn, with 15 s on either side."""
    names = list(dict.fromkeys(each.speaker for each in segments))
    tracks = waveform.new_zeros(len(names), waveform.shape[-1])
    for start, end, name in utterances(segments):
        first, last = max(0, start - _CONTEXT), min(end + _CONTEXT, waveform.shape[-1] / RATE)
        cut = (Segment(max(a, first) - first, min(b, last) - first, n) for a, b, n in segments)
        begin = int(first * RATE)
        near = [each for each in cut if each.end > each.start]
        own = gss_peer(waveform[:, begin : int(last * RATE)], near).by_speaker()[name]
        own = own[int(start * RATE) - begin : int(end * RATE) - begin]
        tracks[names.index(name), int(start * RATE) :][: len(own)] = own
    return Output(tracks, segments, names)


def guided(device: torch.device) -> None:
    items = items_of("meetings", measured.data_folder(), measured.split("test"))
    scorer = Scorer(["stoi", "si_sdr", "wer"], Whisper(device=device))
    separator = MeetingSeparator(sample_rate=RATE)

    def ours(waveform: Tensor, segments: list[Segment]) -> Output:
        return Output.of(separator(waveform, segments=segments))

    ours(torch.randn(7, 5 * RATE), [Segment(1, 3, "a"), Segment(2, 4, "b")])
    methods = {"ours": ours, "peer, once a meeting": gss_peer, "peer, by turn": gss_peer_by_turn}
    rows, seconds = defaultdict(dict), defaultdict(float)
    for index in MEETINGS:
        scene: Scene = evaluation.load(items[index])
        for name, method in methods.items():
            start = time.process_time()
            output = method(scene.waveform, scene.segments)
            seconds[name] += time.process_time() - start
            rows[name][0, scene.item.name, None] = scorer([scene], [output])[0]
    table = (
        [
            name,
            *(f"{estimate(own, metric).mean:.1f}" for metric in scorer.names),
            sum(row.get("wer_weight", 0) for row in own.values()),
            f"{seconds[name] / len(MEETINGS):.1f}",
        ]
        for name, own in rows.items()
    )
    header = ["", "STOI", "SI-SDR, dB", "WER", "words", "CPU seconds a meeting"]
    print_table(f"{len(MEETINGS)} meetings of the test split, given the true turns", header, table)


def _wpe_auxiva(waveform: Tensor, sources: int) -> Tensor:
    from pyroomacoustics.bss import auxiva

    dry = _nara_wpe(_stft(waveform, 2048), 5, 1).permute(2, 0, 1).numpy().astype(np.complex128)
    found = auxiva(dry, min(sources, len(waveform)), n_iter=30, model="gauss")
    return _istft(torch.from_numpy(found).permute(2, 1, 0).cfloat(), 2048, waveform.shape[-1])


def simultaneous(device: torch.device) -> None:
    from torch_rtf.evaluation.scoring import best_pairing
    from torch_rtf.metrics import stoi

    def row(path: measured.Path) -> list[object]:
        mixture = measured.audio(path)
        dry = torch.atleast_2d(measured.audio(path.with_name(path.name.replace("_mix", "_dry"))))
        ours = MeetingSeparator(sample_rate=RATE)(mixture.to(device)).tracks.cpu()
        scores = (
            torch.stack([stoi(tracks, reference=own[None], sample_rate=RATE) for own in dry])
            for tracks in (mixture[:1], _wpe_auxiva(mixture, len(dry)), ours)
        )
        means = (f"{100 * best_pairing(each.numpy()):.1f}" for each in scores)
        return [path.stem.removesuffix("_mix"), len(ours), *means]

    paths = sorted(measured.data_folder().glob("aira/*_mix.flac"))
    header = ["", "speakers found", "microphone", "WPE and AuxIVA, count given", "ours"]
    print_table("STOI where all talk at once", header, map(row, paths))
