import numpy as np
import pytest
import torch

from privtune.dataset.target import Target

from support import small_dataset, with_classes, with_labels

TARGET = small_dataset().target
LOGITS = torch.tensor([[0.0, 2.0], [1.0, 1.0], [3.0, -1.0]], dtype=torch.float64)
LABELS = np.array([1, 1, 0], np.int8)


def test_logits_become_probabilities_and_named_decisions():
    margins = TARGET.margins(LOGITS).numpy()
    assert TARGET.probabilities(margins) == pytest.approx(LOGITS.softmax(1)[:, 1].numpy())
    assert TARGET.names_of(TARGET.decide(margins)).tolist() == ["private", "public", "public"]
    assert TARGET.decide(margins, logit_threshold=-1).tolist() == [True, True, False]


@pytest.mark.parametrize("relabel", [lambda data: data, with_classes, with_labels])
@pytest.mark.parametrize(("weighted", "smoothing"), [(False, 0), (True, 0.1)])
def test_the_table_of_the_fast_backends_gives_torchs_loss(relabel, weighted, smoothing):
    data = relabel(small_dataset())
    target, labels = data.target, data.labels
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 9, (len(labels), target.outputs)))
    loss = target.loss(labels, weighted, smoothing, logits)(logits, torch.from_numpy(labels).long())

    margins = target.margins(logits).numpy()
    negative, positive, weights = target.loss_table(labels, labels, weighted, smoothing)
    total = (negative * np.logaddexp(0, margins) + positive * np.logaddexp(0, -margins)).sum()
    assert total / weights.sum() == pytest.approx(loss.item())
    if not weighted:
        assert target.image_losses(labels, margins).mean() == pytest.approx(loss.item())


def test_the_margins_of_classes_keep_their_precision_when_a_model_is_sure():
    logits = torch.tensor([[100.0, 0, 0], [1, 1, 1]])
    margins = Target.of("abc").margins(logits).numpy()
    half = np.log(0.5)
    assert margins == pytest.approx(np.array([[100 + half, -100, -100], [half] * 3]), rel=1e-6)
