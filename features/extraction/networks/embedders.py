"""Image models of the Transformers library, such as SigLIP, CLIP, DINOv2 and ViT."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from privtune.core.errors import InputError
from privtune.dataset.dataset import Floats, distinct_names
from privtune.features.extraction.networks.base import Forward, run_by_shape
from privtune.features.extraction.networks.hugging_face import load_model, quiet_transformers
from privtune.features.extraction.networks.precision import autocast
from privtune.features.extraction.stages import OutputSchema
from privtune.features.extraction.weights import CONFIG_FILE, ModelParts, Weights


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
        with quiet_transformers():
            self._processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

        parts = ModelParts.read(folder / CONFIG_FILE)
        if parts.has_classifier:
            self._model, _ = load_model(AutoModelForImageClassification, folder)
            self._output = self._logits
            if not gives_logits:
                _remove_classifier(self._model)
        elif parts.has_text_side:
            self._model, _ = load_model(AutoModel, folder)
            self._output = self._joint_embedding
            # The text side can be most of the weights, and no photo needs it.
            self._model.text_model = None
        else:
            # Many checkpoints lack the layer that the library's class puts on the class token.
            self._model, lacks_pooler = load_model(AutoModel, folder, optional="pooler.")
            self._output = self._token_embedding if lacks_pooler else self._pooled_embedding
            if hasattr(self._model.config, "mask_ratio"):
                # A masked autoencoder would hide random parts of each photo.
                self._model.config.mask_ratio = 0.0
        self._model.to(device)

        blank_photo = Image.new("RGB", (64, 64))
        self._input_names = list(self._processor(images=blank_photo, return_tensors="pt"))
        self.forward = Forward(self._model, compute=self._compute, inputs_of=self.prepare)

        # Running a blank image is the one way to learn the width that works for every model.
        (blank,) = self.infer([self.prepare(blank_photo)])
        width = blank.shape[1]
        names = []
        if gives_logits:
            # A label lists synonyms, as in "tench, Tinca tinca". The first one is the name.
            names = [self._model.config.id2label[index].split(",")[0] for index in range(width)]
        self.schema = OutputSchema(width, distinct_names(names))

    def prepare(self, image: Image.Image) -> list[Tensor]:
        """Return the model's arguments for a batch of this photo alone."""
        inputs = self._processor(images=image, return_tensors="pt")
        return [inputs[name] for name in self._input_names]

    def infer(self, prepared: Sequence[Sequence[Tensor]]) -> list[Floats]:
        """Return `[1, width]` for each photo."""

        def run(_pixels: Tensor, positions: list[int]) -> list[Floats]:
            by_name = zip(*(prepared[position] for position in positions), strict=True)
            inputs = [torch.cat(tensors).to(self._device) for tensors in by_name]
            with autocast(self._precision, self._device):
                (rows,) = self.forward.compute(*inputs)
            return list(rows.flatten(1).float().cpu().numpy()[:, None])

        pixels = self._input_names.index("pixel_values")
        return run_by_shape([photo[pixels] for photo in prepared], run)

    def _compute(self, *inputs: Tensor) -> list[Tensor]:
        return [self._output(dict(zip(self._input_names, inputs, strict=True)))]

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
def embed_phrases(phrases: Sequence[str], text_side: Weights, must_be_readable: bool) -> Floats:
    """Return `[phrases, width]`, from the weights and the tokenizer of an image-text model.

    Args:
        must_be_readable: whether to refuse a phrase with characters that the tokenizer lacks.

    Raises:
        InputError: the model cannot be loaded, or a phrase is too long for it or is refused.
    """
    from transformers import AutoModel, AutoTokenizer

    with text_side.in_one_folder() as folder, quiet_transformers():
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model, _ = load_model(AutoModel, folder)
            text_features = model.get_text_features
            positions = model.config.text_config.max_position_embeddings
        except Exception as error:
            # The library raises many types of error for a bad file.
            cause = str(error).strip().partition("\n")[0].replace(f"{folder}/", "").rstrip(".")
            raise InputError(
                f"{text_side.name}: cannot be loaded as an image-text model: {cause[:200]}."
            ) from None
        length = min(positions, tokenizer.model_max_length)
        for phrase in phrases:
            _check_length(phrase, tokenizer, length, text_side.name)
            if must_be_readable:
                _check_characters(phrase, tokenizer, text_side.name)

        # SigLIP was trained on padded text, and gives poor embeddings without the padding. Each
        # phrase runs alone, so that not even its rounding depends on the others.
        embeddings = []
        for phrase in phrases:
            tokens = tokenizer(phrase, padding="max_length", max_length=length, return_tensors="pt")
            embeddings.append(text_features(**tokens).pooler_output)
    return torch.cat(embeddings).numpy()


def _check_length(phrase: str, tokenizer: Any, length: int, model: str) -> None:
    token_count = len(tokenizer(phrase)["input_ids"])
    if token_count > length:
        raise InputError(
            f"The concept {phrase[:60]!r}… has {token_count:,} tokens, and {model} reads "
            f"{length}. Shorten it, or put each phrase on a line of its own."
        )


def _check_characters(phrase: str, tokenizer: Any, model: str) -> None:
    tokens = tokenizer(phrase, add_special_tokens=False)["input_ids"]
    if not tokens or tokenizer.unk_token_id in tokens:
        raise InputError(
            f"The concept {phrase[:60]!r} has characters that {model} does not know, so its "
            "score would mean nothing. Translate it, or name a multilingual model with "
            "--concept-model."
        )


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
