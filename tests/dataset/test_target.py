import numpy as np
import pytest
import torch

from support import small_dataset

TARGET = small_dataset().target
LOGITS = torch.tensor([[0.0, 2.0], [1.0, 1.0], [3.0, -1.0]], dtype=torch.float64)
LABELS = np.array([1, 1, 0], np.int8)


def test_logits_become_probabilities_and_named_decisions():
    margins = TARGET.margins(LOGITS).numpy()
    assert TARGET.probabilities(margins) == pytest.approx(LOGITS.softmax(1)[:, 1].numpy())
    assert TARGET.names_of(TARGET.decide(margins)).tolist() == ["private", "public", "public"]
    assert TARGET.decide(margins, logit_threshold=-1).tolist() == [True, True, False]


def test_the_training_loss_is_the_weighted_mean_of_the_images_losses():
    weights = np.array(TARGET.class_weights(LABELS, weighted=True))
    assert weights == pytest.approx([2 / 3, 1 / 3])

    loss = TARGET.loss(torch.from_numpy(weights), 0)(LOGITS, torch.from_numpy(LABELS).long())
    by_image = TARGET.image_losses(LABELS, TARGET.margins(LOGITS).numpy())
    assert loss.item() == pytest.approx(np.average(by_image, weights=weights[LABELS]))
