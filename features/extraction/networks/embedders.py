"""Image models of the Transformers library, such as SigLIP, CLIP, DINOv2 and ViT."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.features.dataset import Floats, distinct_names
from privtune.features.extraction.networks.base import run_by_shape
from privtune.features.extraction.networks.precision import autocast
from privtune.features.extraction.stages import OutputSchema
from privtune.features.extraction.weights import CONFIG_FILE, ModelParts, Weights

log = logging.getLogger("privtune")


class HuggingFaceImageModel:
    """Gives a photo's embedding or its logits, after the model's own preprocessing.

    The embedding of an image-text model is the one that it compares with text. That of a
    classifier is the input of its last layer. Any other model gives its pooled output.
    """

    def __init__(
        self, folder: Path, gives_logits: bool, precision: str, device: torch.device
    ) -> None:
        from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification

        self._precision = precision
        self._device = device
        with _quiet_transformers():
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

        parts = ModelParts.read(folder / CONFIG_FILE)
        if parts.has_classifier:
            self._model, _ = _load_model(AutoModelForImageClassification, folder)
            self._forward = self._logits
            if not gives_logits:
                _remove_classifier(self._model)
        elif parts.has_text_side:
            self._model, _ = _load_model(AutoModel, folder)
            self._forward = self._joint_embedding
            # The text side can be most of the weights, and no photo needs it.
            self._model.text_model = None
        else:
            # Many checkpoints lack the layer that the library's class puts on the class token.
            self._model, lacks_pooler = _load_model(AutoModel, folder, optional="pooler.")
            self._forward = self._token_embedding if lacks_pooler else self._pooled_embedding
            if hasattr(self._model.config, "mask_ratio"):
                # A masked autoencoder would hide random parts of each photo.
                self._model.config.mask_ratio = 0.0
        self._model.to(device)

        # Running a blank image is the one way to learn the width that works for every model.
        (blank,) = self.infer([self.prepare(Image.new("RGB", (64, 64)))])
        width = blank.shape[1]
        names = []
        if gives_logits:
            # A label lists synonyms, as in "tench, Tinca tinca". The first one is the name.
            names = [self._model.config.id2label[index].split(",")[0] for index in range(width)]
        self.schema = OutputSchema(width, distinct_names(names))

    def prepare(self, image: Image.Image) -> Mapping[str, Tensor]:
        """Return the model's arguments for a batch of this photo alone."""
        return dict(self._processor(images=image, return_tensors="pt"))

    def infer(self, prepared: Sequence[Mapping[str, Tensor]]) -> list[Floats]:
        """Return `[1, width]` for each photo."""

        def run(pixels: Tensor, positions: list[int]) -> list[Floats]:
            inputs = {"pixel_values": pixels}
            for name in prepared[0].keys() - inputs.keys():
                inputs[name] = torch.cat([prepared[position][name] for position in positions])
            on_device = {name: tensor.to(self._device) for name, tensor in inputs.items()}
            with autocast(self._precision, self._device):
                rows = self._forward(on_device)
            return list(rows.flatten(1).float().cpu().numpy()[:, None])

        return run_by_shape([photo["pixel_values"] for photo in prepared], run)

    def _logits(self, inputs: Mapping[str, Tensor]) -> Any:
        return self._model(**inputs).logits

    def _joint_embedding(self, inputs: Mapping[str, Tensor]) -> Any:
        return self._model.get_image_features(**inputs).pooler_output

    def _pooled_embedding(self, inputs: Mapping[str, Tensor]) -> Any:
        output = self._model(**inputs)
        pooled = output.get("pooler_output")
        return self._pool(output.last_hidden_state) if pooled is None else pooled

    def _token_embedding(self, inputs: Mapping[str, Tensor]) -> Any:
        return self._pool(self._model(**inputs).last_hidden_state)

    def _pool(self, states: Tensor) -> Tensor:
        """Return the class token if the model has one, and otherwise the mean over the photo."""
        is_feature_map = states.ndim == 4
        if is_feature_map:
            return states.mean((2, 3))
        has_class_token = any("cls_token" in name for name, _ in self._model.named_parameters())
        return states[:, 0] if has_class_token else states.mean(1)


@torch.no_grad()
def embed_phrases(phrases: Sequence[str], text_side: Weights) -> Floats:
    """Return `[phrases, width]`, from the weights and the tokenizer of an image-text model.

    Raises:
        InputError: the model cannot be loaded, or a phrase is too long for it.
    """
    from transformers import AutoModel, AutoTokenizer

    with text_side.in_one_folder() as folder, _quiet_transformers():
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model, _ = _load_model(AutoModel, folder)
            text_features = model.get_text_features
            positions = model.config.text_config.max_position_embeddings
        except Exception as error:
            # The library raises many types of error for a bad file.
            cause = str(error).strip().partition("\n")[0].replace(f"{folder}/", "").rstrip(".")
            raise InputError(
                f"{text_side.name}: cannot be loaded as an image-text model: {cause[:200]}."
            ) from None
        length = min(positions, tokenizer.model_max_length)
        _check_tokens(phrases, tokenizer, length, text_side.name)

        # SigLIP was trained on padded text, and gives poor embeddings without the padding. Each
        # phrase runs alone, so that not even its rounding depends on the others.
        embeddings = []
        for phrase in phrases:
            tokens = tokenizer(phrase, padding="max_length", max_length=length, return_tensors="pt")
            embeddings.append(text_features(**tokens).pooler_output)
    return torch.cat(embeddings).numpy()


def _check_tokens(phrases: Sequence[str], tokenizer: Any, length: int, model: str) -> None:
    """Refuse a phrase that would be cut, and warn of those that the model cannot read whole."""
    unreadable = []
    for phrase in phrases:
        token_count = len(tokenizer(phrase)["input_ids"])
        if token_count > length:
            raise InputError(
                f"The concept {phrase[:60]!r}… has {token_count:,} tokens, and {model} reads "
                f"{length}. Shorten it, or put each phrase on a line of its own."
            )
        own_tokens = tokenizer(phrase, add_special_tokens=False)["input_ids"]
        if not own_tokens or tokenizer.unk_token_id in own_tokens:
            unreadable.append(phrase)

    if unreadable:
        log.warning(
            "%s does not know some characters in %s, such as %r, so their scores mean little. "
            "Translate them, or name a multilingual model with --concept-model.",
            model,
            counted(len(unreadable), "concept"),
            unreadable[0],
        )


def _load_model(auto_class: Any, folder: Path, optional: str | None = None) -> tuple[Any, bool]:
    """Return the model, and whether it lacks the weights whose names start with `optional`."""
    with _quiet_transformers():
        model, loading = auto_class.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # Transformers would fill a missing layer with random weights.
    missing = loading["missing_keys"]
    needed = [name for name in missing if not (optional and name.startswith(optional))]
    if needed:
        raise ValueError(f"it has no weights for {min(needed)}")
    return model.eval(), bool(missing)


def _remove_classifier(model: Any) -> None:
    """Make the model's logits the features below them."""
    heads = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and "classifier" in name
        and module.out_features == model.config.num_labels
    ]
    if not heads:
        raise ValueError("its classifier is not a linear layer, so it has no embedding below it")
    for name in heads:
        model.set_submodule(name, nn.Identity())


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the library's progress bars and loading reports. What matters in them is checked."""
    from transformers.utils import logging as library_logging

    verbosity = library_logging.get_verbosity()
    had_progress_bars = library_logging.is_progress_bar_enabled()
    library_logging.set_verbosity_error()
    library_logging.disable_progress_bar()
    try:
        yield
    finally:
        library_logging.set_verbosity(verbosity)
        if had_progress_bars:
            library_logging.enable_progress_bar()
