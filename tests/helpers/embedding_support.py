"""Tiny Transformers models of the real architectures, with seeded weights, in Hub-like folders."""

import io
import json
import string

import sentencepiece
import torch
import transformers
from PIL import Image

LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
MAX_TOKENS = 64


def _save(folder, model_class, config, processor, **options):
    torch.manual_seed(0)
    model_class(config, **options).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def siglip(folder):
    text = LAYERS | {"vocab_size": 64, "max_position_embeddings": MAX_TOKENS}
    text |= {"bos_token_id": None, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=text, vision_config=VISION)
    _save(folder, transformers.SiglipModel, config, transformers.SiglipImageProcessor(size=SQUARE))

    vocabulary = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(string.ascii_lowercase)]),
        model_writer=vocabulary,
        model_type="char",
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    (folder / "spiece.model").write_bytes(vocabulary.getvalue())
    settings = {"tokenizer_class": "SiglipTokenizer", "model_input_names": ["input_ids"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def clip(folder):
    letters = list(string.ascii_lowercase)
    tokens = [
        *letters,
        *(f"{letter}</w>" for letter in letters),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    text = LAYERS | {"vocab_size": len(tokens), "max_position_embeddings": MAX_TOKENS}
    text |= {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=12)
    _save(folder, transformers.CLIPModel, config, transformers.CLIPImageProcessor(**CROPPED))

    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    return folder


def dinov2(folder):
    config = transformers.Dinov2Config(**VISION)
    return _save(
        folder, transformers.Dinov2Model, config, transformers.BitImageProcessor(**CROPPED)
    )


def vit(folder, has_classifier=True):
    """A ViT classifier, or else one like DINO's, which has no weights for the library's pooler."""
    labels = {0: "tench, Tinca tinca", 1: "crane", 2: "crane, the machine"}
    config = transformers.ViTConfig(**VISION, id2label=labels)
    processor = transformers.ViTImageProcessor(size=SQUARE)
    if has_classifier:
        return _save(folder, transformers.ViTForImageClassification, config, processor)
    return _save(folder, transformers.ViTModel, config, processor, add_pooling_layer=False)


@torch.no_grad()
def library_output(folder, model_class, photos, phrases=None):
    """Return what the library's own forward pass gives for the files `photos`."""
    images = [Image.open(photo).convert("RGB") for photo in photos]
    inputs = dict(
        transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    )
    model = model_class.from_pretrained(folder)
    if phrases:
        length = model.config.text_config.max_position_embeddings
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs |= tokenizer(phrases, padding="max_length", max_length=length, return_tensors="pt")
    return model(**inputs)
