import pytest
import torch

from tests.signals import complex_noise, error, error_in_any_order, gradients, talkers
from torch_rtf import SpatialMixtureEM, WatsonMixtureEM


def winners(images):
    power = images[:, 0].abs()
    return (power == power.amax(0)).float()


def sparse_talkers(sources, channels, bins=17):
    """Each bin holds only its loudest source, so that masks can separate them."""
    images = talkers(sources, channels, bins)[1]
    images = images * winners(images)[:, None]
    return images.sum(0) + 0.003 * complex_noise(*images.shape[1:]), images


def starts(sources, bins, frames):
    activity = torch.rand(sources, frames) < 0.6
    activity[0] = True
    init = torch.rand(sources, bins, frames)
    return {"blind": {}, "init": {"init": init}, "activity": {"activity": activity}}


def test_follows_ssspy_step_for_step(backend):
    cacgmm = pytest.importorskip("ssspy.bss.cacgmm")
    specgram, init = talkers(3, 4, bins=41, frames=101)[0].cdouble(), torch.rand(3, 41, 101)

    def ours(steps):
        return SpatialMixtureEM(3, iterations=steps, weights="bin", loading=0)(specgram, init=init)

    peer, start = cacgmm.CACGMM(3, permutation_alignment=False), ours(0)
    peer(specgram.cpu().numpy(), n_iter=0)
    peer.mixing, peer.covariance = start.weights.cpu().numpy(), start.parameters.cpu().numpy()
    for steps in range(1, 7):
        peer.update_once()
        peer.update_posterior()
        fit = ours(steps)
        assert error(fit.posteriors, peer.posterior) < 1e-9
        assert error(fit.weights, peer.mixing) < 1e-9
        assert error(fit.parameters / 4, peer.covariance) < 1e-9


@pytest.mark.parametrize("weights", ["frame", "bin"])
@pytest.mark.parametrize("density", ["cacg", "watson"])
@pytest.mark.parametrize(("sources", "channels"), [(2, 2), (3, 4)])
def test_blind_classes_are_the_sources_in_all_bins(density, weights, sources, channels):
    specgram, images = sparse_talkers(sources, channels, bins=33)
    fit = SpatialMixtureEM(sources, density=density, weights=weights)(specgram)
    # Bins in a random order would give about 1. Noisy bins pull the Watson's modes aside.
    limit = 0.2 if density == "cacg" else 0.4
    assert error_in_any_order(fit.posteriors * specgram[0], images[:, 0]) < limit
    assert error(fit.posteriors.sum(0), torch.ones(33, 300)) < 1e-5


@pytest.mark.parametrize("weights", ["frame", "bin"])
@pytest.mark.parametrize("density", ["cacg", "watson"])
def test_the_likelihood_rises_and_belongs_to_the_parameters(density, weights):
    specgram, init = talkers(2, 3, noise=0.3)[0].cdouble(), torch.rand(2, 17, 300)
    options = {"density": density, "weights": weights, "loading": 0}
    fits = [SpatialMixtureEM(2, iterations=n, **options)(specgram, init=init) for n in range(5)]
    assert (torch.stack([each.log_likelihood for each in fits]).diff() > 0).all()

    z, matrices = specgram / specgram.norm(dim=0), fits[-1].parameters
    if density == "cacg":
        forms = torch.einsum("ift,kfij,jft->kft", z.conj(), matrices.inverse(), z).real
        densities = 1 / (torch.pi**3 * matrices.det().real[..., None] * forms**3)
    else:
        forms = torch.einsum("ift,kfij,jft->kft", z.conj(), matrices, z).real
        kappa = matrices.diagonal(0, -2, -1).real.sum(-1, keepdim=True)
        densities = forms.exp() * kappa**2 / (2 * torch.pi**3 * (kappa.exp() - 1 - kappa))
    priors = fits[-1].weights.unsqueeze(1 if weights == "frame" else 2)
    assert error(fits[-1].log_likelihood, (priors * densities).sum(0).log().sum()) < 1e-8


def test_rough_masks_are_refined_in_their_order():
    specgram, images = sparse_talkers(3, 4)
    init = 0.15 * winners(images) + torch.rand(3, 17, 300)
    posteriors = SpatialMixtureEM(3)(specgram, init=init).posteriors
    assert error(posteriors * specgram[0], images[:, 0]) < 0.2


@pytest.mark.parametrize("weights", ["frame", "bin"])
def test_activity_names_the_classes_and_silences_the_inactive(weights):
    images, activity = talkers(2, 3)[1], torch.zeros(2, 300, dtype=torch.bool)
    activity[0, :200] = activity[1, 100:280] = True
    images = images * activity[:, None, None]
    specgram = images.sum(0) + 0.003 * complex_noise(3, 17, 300)
    posteriors = SpatialMixtureEM(2, weights=weights)(specgram, activity=activity).posteriors
    assert not (posteriors * ~activity[:, None]).any()
    assert error(posteriors * specgram[0], images[:, 0]) < 0.25


@pytest.mark.parametrize("start", ["blind", "init", "activity"])
def test_an_item_ignores_its_gain_its_padding_and_the_other_items(backend, start):
    layer, specgram = SpatialMixtureEM(2, iterations=4), talkers(2, 3, frames=80)[0]
    given = starts(2, 17, 80)[start]
    batch = specgram * torch.tensor([1e-6, 2.0**31, 1, 1])[:, None, None, None]
    batch[:2, ..., 61:] = batch[2, 0, 4, 9] = torch.nan
    lengths = torch.tensor([61, 61, 80, 0])
    fit = layer(batch, lengths=lengths, **{name: each[None] for name, each in given.items()})
    alone = layer(specgram[..., :61], **{name: each[..., :61] for name, each in given.items()})
    assert error(fit.posteriors[:2, ..., :61], alone.posteriors.expand(2, -1, -1, -1)) < 1e-3
    assert error(fit.log_likelihood[:2], alone.log_likelihood.expand(2)) < 1e-3
    assert not fit.posteriors[:2, ..., 61:].any() and not fit.weights[:2, :, 61:].any()
    assert fit.log_likelihood[2].isnan() and fit.posteriors[2].isnan().any()
    assert not fit.posteriors[3].any()


@pytest.mark.parametrize("density", ["cacg", "watson"])
@pytest.mark.parametrize("masks", ["blind", "equal", "one empty", "all empty"])
@pytest.mark.parametrize("frames", [2, 40])
def test_silence_and_useless_masks_give_ordinary_gradients(density, masks, frames):
    specgram, layer = complex_noise(2, 3, 9, frames), SpatialMixtureEM(2, density=density)
    specgram[0] = specgram[1, :, 3:5] = specgram[..., 30:] = 0
    levels = {"one empty": [1.0, 0.0], "all empty": [0.0, 0.0]}.get(masks, [0.5, 0.5])
    inputs = [specgram, torch.tensor(levels)[:, None, None].repeat(2, 1, 9, frames)]
    layer.iterations = 3
    output, *grads = gradients(
        lambda x, init=None: layer(x, init=init).posteriors, *inputs[: 1 + (masks != "blind")]
    )
    assert error(output.sum(1), torch.ones(2, 9, frames)) < 1e-5
    assert all(each.abs().max() < 1e4 for each in grads)


@pytest.mark.parametrize("gain", [0, 1], ids=["dead", "copy"])
def test_a_useless_microphone_does_no_harm(gain):
    specgram, images = talkers(2, 3)
    fits = (SpatialMixtureEM(2)(x) for x in (specgram, torch.cat([gain * specgram[:1], specgram])))
    plain, faulty = (error_in_any_order(f.posteriors * specgram[0], images[:, 0]) for f in fits)
    assert faulty < 1.05 * plain


def test_bad_input():
    specgram = complex_noise(3, 5, 20)
    with pytest.raises(TypeError, match="SpatialMixtureEM"):
        WatsonMixtureEM(2)
    with pytest.raises(ValueError, match="init has 3 sources"):
        SpatialMixtureEM(2)(specgram, init=torch.rand(3, 5, 20))
    with pytest.raises(ValueError, match="negative"):
        SpatialMixtureEM(2)(specgram, init=torch.randn(2, 5, 20))
    with pytest.raises(ValueError, match="time axis"):
        SpatialMixtureEM(2)(specgram, activity=torch.ones(2, 320))
