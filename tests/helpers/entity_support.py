"""Writing small exports, and reading back what an import made of them."""

from pathlib import Path

from privtune.features import import_tables

IMAGES = [f"p{number}.jpg" for number in range(6)]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def instances(entities, images=IMAGES, **options):
    """Return each instance as its image's place in `images`, its entity and any confidence."""
    rows = [f"{image},{['public', 'private'][at % 2]}\n" for at, image in enumerate(images)]
    write({"labels.csv": "image,label\n" + "".join(rows)})
    dataset = import_tables("labels.csv", entities=entities, **options)

    found = dataset.detections
    columns = [
        [images.index(dataset.images[image]) for image in found.image],
        [dataset.entities[entity] for entity in found.entity],
    ]
    if found.confidence is not None:
        columns.append([round(confidence, 3) for confidence in found.confidence.tolist()])
    return sorted(zip(*columns, strict=True))


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
