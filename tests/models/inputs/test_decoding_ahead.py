"""Photos that are decoded ahead of the steps, as they are for a GPU."""

import dataclasses
import threading

import numpy as np
import pytest

from privtune.core.errors import InputError
from privtune.models.config import Run
from privtune.models.families.mlp_image import ImageMLP
from privtune.models.inputs import decoding, pixels
from privtune.models.inputs.deep import DeepEncoder, DeepFeatures
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.pixels import SquarePhotos
from privtune.models.training.trainer import train

from support import small_dataset
from training_support import ON_GPU, assert_same_bits

THREADS = 3
BATCHES = list(np.arange(100).reshape(-1, 5))


class NoisePhotos:
    def __init__(self, before=lambda image: None):
        self.before = before
        self.readers = []

    def missing(self):
        return None

    def pixels(self, image, size, boxes):
        self.readers.append(threading.current_thread())
        self.before(image)
        return np.random.default_rng(image).integers(0, 256, (len(boxes), 3, size, size), np.uint8)


@pytest.fixture(autouse=True)
def _threads_that_end(monkeypatch):
    monkeypatch.setitem(decoding.THREADS, "cpu", THREADS)
    yield
    assert not [thread for thread in threading.enumerate() if "decoding" in thread.name]


def with_photos(photos):
    examples = Examples.of(small_dataset(train=24, held_out=8))
    return dataclasses.replace(examples, photos=photos, box=np.ones((len(examples.image), 4)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
def test_a_run_has_the_same_bits_and_decodes_nothing_in_its_own_thread(device, monkeypatch):
    monkeypatch.setattr(pixels, "LARGEST_CACHED_SIZE", 0)
    runs = [Run(ImageMLP(image_size=4, depth=1, batch_size=5, max_epochs=2), 1)]
    photos = NoisePhotos()
    ahead = train(runs, with_photos(photos), device)
    assert photos.readers
    assert threading.current_thread() not in photos.readers

    monkeypatch.setattr(decoding, "THREADS", {})
    assert_same_bits(*ahead, *train(runs, with_photos(NoisePhotos()), device))


def test_gips_photos_and_regions_are_the_same():
    photos = NoisePhotos()
    examples = with_photos(photos)
    features = DeepFeatures("finetuned", "finetuned", None)
    table, _ = DeepEncoder(features, list(examples.entities), None, {}, {}).encode(examples)
    batches = [np.array([3, 0]), np.array([1])]
    with decoding.read_ahead(table, batches, "cpu") as ahead:
        taken = list(ahead)
    assert threading.current_thread() not in photos.readers
    np.testing.assert_equal(taken, [table[rows] for rows in batches])


def test_the_threads_decode_side_by_side_and_while_a_step_runs():
    meeting = threading.Barrier(THREADS + 1, timeout=30)
    photos = NoisePhotos(lambda image: 5 <= image < 5 + THREADS and meeting.wait())
    with decoding.read_ahead(SquarePhotos(photos, 2), BATCHES, "cpu") as ahead:
        next(ahead)
        meeting.wait()  # it breaks unless three photos of the next batch are under way now


def test_a_step_that_raises_leaves_most_photos_unread():
    photos = NoisePhotos()

    def take_a_step():
        with decoding.read_ahead(SquarePhotos(photos, 2), BATCHES, "cpu") as ahead:
            raise MemoryError(len(next(ahead)))

    with pytest.raises(MemoryError):
        take_a_step()
    assert len(photos.readers) <= 5 + 4 * THREADS


def test_a_photos_error_comes_with_its_own_batch():
    def refuse(image):
        if image == 7:
            raise InputError("7.jpg: changed")

    with decoding.read_ahead(SquarePhotos(NoisePhotos(refuse), 2), BATCHES, "cpu") as ahead:
        assert len(next(ahead)) == 5
        with pytest.raises(InputError, match=r"7\.jpg: changed"):
            next(ahead)


def test_small_squares_are_decoded_once():
    photos = NoisePhotos()
    table = SquarePhotos(photos, 2)
    for _ in range(2):
        with decoding.read_ahead(table, BATCHES, "cpu") as ahead:
            assert len(list(ahead)) == len(BATCHES)
    assert len(photos.readers) == 100
