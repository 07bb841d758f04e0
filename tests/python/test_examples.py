import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


def test_the_pretrained_classifier_matches_pytorch():
    pytest.importorskip("timm")
    example = runpy.run_path(str(EXAMPLES / "classify.py"))
    try:
        model = example["load_model"]()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    theirs, ours, calls = example["compare"](model, example["sample_image"]())
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    # ImageNet's five kinds of house cat.
    assert 281 <= ours.argmax() <= 285
    assert sum(calls.values()) == 20
    assert "pytorch" not in calls


def test_a_unet_trains_with_pytorchs_loss_curve(device):
    example = runpy.run_path(str(EXAMPLES / "train_unet.py"))
    theirs, ours, calls = example["compare"](device, steps=20)
    assert ours == pytest.approx(theirs, rel=0.03 if device == "cuda" else 1e-3)
    assert ours[-1] < 0.5 * ours[0]
    # On a GPU the first and the last of the seven layers are too thin for a tuned kernel.
    assert calls["cuda_halo"] >= 20 * 5 if device == "cuda" else "pytorch" not in calls
