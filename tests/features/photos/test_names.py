from pathlib import Path

import pytest

from privtune.features.photos.names import LabelledImageMatcher, PhotoMatcher

MATCHERS = [LabelledImageMatcher, lambda known: PhotoMatcher(known, Path("pictures"))]
FROM_TOOLS = [
    "/data/local-files/?d=photos/IMG%201.jpg",
    "http://localhost:8080/data/local-files/?d=photos%5CIMG%201.jpg",
    "/data/upload/1/0a1b2c3d-IMG_1.jpg",
    "images/0a1b2c3d__IMG_1.jpg",
    "IMG-1_jpg.rf.0123456789abcdef0123456789abcdef.jpg",
    "https://example.org/photos/IMG%201.jpg?signature=a/b",
    "s3://bucket/IMG 1.jpg",
]


@pytest.mark.parametrize("matcher", MATCHERS)
@pytest.mark.parametrize("name", FROM_TOOLS)
def test_a_name_that_a_tool_changed_matches_the_original(matcher, name):
    assert matcher(["IMG 1.jpg", "IMG 11.jpg"]).match(name, "") == "IMG 1.jpg"
    assert matcher([name, "IMG 11.jpg"]).match("IMG 1.jpg", "") == name


@pytest.mark.parametrize("matcher", MATCHERS)
def test_the_hash_tells_two_uploads_of_one_name_apart(matcher):
    uploads = ["/data/upload/1/aaaaaaaa-1.jpg", "/data/upload/1/bbbbbbbb-1.jpg"]
    assert matcher(uploads).match("images/bbbbbbbb-1.jpg", "") == uploads[1]


@pytest.mark.parametrize("matcher", MATCHERS)
@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("20240131-1.jpg", "1.jpg"),
        ("aaaaaaaa-1.jpg", "bbbbbbbb-1.jpg"),
        ("/data/local-files/?d=a/1.jpg", "b/1.jpg"),
        ("IMG_1.jpg", "IMG 1.jpg"),
        ("0a1b2c3d-किला.jpg", "केला.jpg"),
        ("0a1b2c3d-🌅.jpg", "🎂.jpg"),
    ],
)
def test_other_photos_do_not_match(matcher, name, known):
    assert matcher([known]).match(name, "") is None
