"""The methods in plain float64 NumPy and SciPy. This shares no code with the library."""

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.sparse.linalg
import scipy.spatial
import scipy.special

LOADING = 1e-5


def psd(specgram, mask):
    """``(channel, freq, time)`` and ``(freq, time)`` to ``(freq, channel, channel)``."""
    x = np.asarray(specgram, np.complex128).transpose(1, 0, 2)
    mask = np.asarray(mask, np.float64)
    return (x * mask[:, None]) @ x.conj().transpose(0, 2, 1) / mask.sum(1)[:, None, None]


def loaded(matrix):
    return matrix + LOADING * np.trace(matrix).real / len(matrix) * np.eye(len(matrix))


def rtf_gevd(psd_x, psd_n, reference=0):
    rtfs = []
    for mixture, noise in zip(np.asarray(psd_x), map(loaded, np.asarray(psd_n)), strict=True):
        steering = noise @ scipy.linalg.eigh(mixture, noise)[1][:, -1]
        rtfs.append(steering / steering[reference])
    return np.array(rtfs)


def mvdr_weights(rtf, psd_n):
    weights = []
    for steering, noise in zip(np.asarray(rtf), np.asarray(psd_n), strict=True):
        direction = scipy.linalg.solve(loaded(noise), steering)
        weights.append(direction / np.vdot(steering, direction))
    return np.array(weights)


def mask_beamformer(specgram, mask_s, mask_n, reference=0):
    psd_n = psd(specgram, mask_n)
    weights = mvdr_weights(rtf_gevd(psd(specgram, mask_s), psd_n, reference), psd_n)
    return np.einsum("fc,cft->ft", weights.conj(), np.asarray(specgram))


def enhance(waveform, noise_samples, n_fft, reference=0):
    """One filter for a ``(channel, sample)`` recording that begins with noise alone."""
    options = {"nperseg": n_fft, "noverlap": n_fft * 3 // 4}
    _, centres, specgram = scipy.signal.stft(np.asarray(waveform, np.float64), **options)
    is_noise = np.broadcast_to(centres + n_fft / 2 <= noise_samples, specgram.shape[1:])
    beam = mask_beamformer(specgram, ~is_noise, is_noise, reference)
    return scipy.signal.istft(beam, **options)[1][: waveform.shape[-1]]


def diffusion_map(points, epsilon, rank):
    """Eigenvalues, eigenvectors, root degrees and the absolute ε of ``(point, feature)``."""
    points = np.asarray(points, np.float64)
    norms = (points**2).sum(1)
    distances = np.maximum(norms[:, None] + norms - 2 * (points @ points.T), 0)
    width = epsilon * np.median(distances[np.triu(np.ones(distances.shape, bool), 1)])
    affinity = np.exp(-distances / width)
    roots = np.sqrt(affinity.sum(1))[:, None]
    symmetric = affinity / roots / roots.T
    if len(points) > 20 * rank:
        values, vectors = scipy.sparse.linalg.eigsh(symmetric, rank + 1, which="LA")
    else:
        values, vectors = scipy.linalg.eigh(symmetric)
    return values[::-1][: rank + 1], vectors[:, ::-1][:, : rank + 1], roots, width


def nystrom(points, values, queries, epsilon, rank):
    eigenvalues, vectors, roots, width = diffusion_map(points, epsilon, rank)
    distances = scipy.spatial.distance.cdist(queries, points, "sqeuclidean")
    weights = scipy.special.softmax(-distances / width, 1)
    return weights @ (vectors / roots / eigenvalues) @ ((vectors * roots).T @ np.asarray(values))
