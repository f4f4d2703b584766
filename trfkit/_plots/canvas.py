"""The check of a picture's path."""

from trfkit._plots import check_picture, picture

__all__ = ["check_picture", "picture"]
