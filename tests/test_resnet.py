import numpy as np
import pytest
from numpy.testing import assert_allclose

from notebooks import resnet

CLASSES = {"coffee": 967, "chelsea": 285, "rocket": 657}


@pytest.fixture(scope="module")
def images():
    pytest.importorskip("PIL")
    photos = pytest.importorskip("skimage.data")
    return resnet.preprocess(*(getattr(photos, name)() for name in CLASSES))


def fetch_or_skip(filename):
    pytest.importorskip("huggingface_hub")
    try:
        return resnet.fetch(filename)
    except Exception as error:  # the hub's HTTP client has errors with no narrower base
        pytest.skip(f"cannot download {filename} of {resnet.REPOSITORY}: {type(error).__name__}")


@pytest.fixture(scope="module")
def tensors():
    pytest.importorskip("safetensors")
    fetch_or_skip("model.safetensors")
    return resnet.load_tensors()


@pytest.fixture(scope="module")
def network(tensors):
    return resnet.build_resnet50(tensors)


def test_folding_equals_convolution_then_batch_norm():
    rng = np.random.default_rng(0)
    windows, weight = rng.standard_normal((7, 3, 2, 2)), rng.standard_normal((5, 3, 2, 2), np.float32)
    gain, shift, mean = rng.standard_normal((3, 5), np.float32)
    # Only eps keeps a dead channel finite.
    variance = np.array([0, 1e-5, 0.5, 1, 30], np.float32)

    def convolve(filters):
        return np.einsum("nchw,fchw->nf", windows, filters)

    folded, bias = resnet.fold_batch_norm(weight, gain, shift, mean, variance)
    expected = (convolve(weight) - mean) / np.sqrt(variance + 1e-5) * gain + shift
    assert folded.dtype == bias.dtype == np.float32
    assert_allclose(convolve(folded) + bias, expected, rtol=1e-4)


@pytest.mark.download
@pytest.mark.parametrize(("index", "name"), list(enumerate(CLASSES)))
def test_classifies_a_photo(images, network, index, name):
    logits = network(images[index : index + 1])
    assert logits.shape == (1, 1000)
    assert logits.argmax() == CLASSES[name]


@pytest.mark.download
@pytest.mark.peer
def test_logits_match_pytorch(images, tensors, network):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.ResNetConfig.from_json_file(fetch_or_skip("config.json"))
    peer = transformers.ResNetForImageClassification(config).eval()
    peer.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
    with torch.no_grad():
        expected = peer(torch.from_numpy(images)).logits.numpy()

    # A batch and a single image are planned differently.
    for logits in (network(images), np.concatenate([network(image[None]) for image in images])):
        errors = np.abs(logits - expected).max(axis=1) / np.abs(expected).max(axis=1)
        assert errors.max() < 1e-4
