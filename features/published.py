"""Facts about the data of Xompero and Cavallaro, Learning Privacy from Visual Entities (2025)."""

COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich",
    "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote",
    "keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book",
    "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip

SPLIT_SIZES = {
    "privacyalert": {"train": (2347, 787), "val": (1397, 466), "test": (1346, 450)},
    "ipd": {"train": (12662, 5928), "val": (6081, 2979), "test": (4608, 2304)},
}
"""The number of public and of private images in each split, from the paper's Table 2."""

RECORD_URL = "https://zenodo.org/records/15348506/files"
"""Where the authors published their features."""

ARCHIVE_SUMS = {
    "curated_imageprivacy_datasets.zip": (
        30_929_930,
        "f8299b266089d31f90eab8c43bb040152f062813e5e8279a752b3b34c0fc515a",
    ),
    "objects_privacyalert.zip": (
        2_418_045,
        "6b93d04c8343db9abead0f9470a4bb4f52d9b090e926bb7f41d3d8b795d0342a",
    ),
    "scenes_privacyalert.zip": (
        26_411_325,
        "c943e8a85bd700cec5d58afdffa2e13c7525a51df8b07dd655a525b205cf32d9",
    ),
}
"""The bytes and the SHA-256 of some archives. They come from a third party's copy, and have not
been compared with Zenodo's."""
