"""The earlier address of `privtune.features.photos.decoding.decode`."""

from privtune.features.photos.decoding import decode as decode
