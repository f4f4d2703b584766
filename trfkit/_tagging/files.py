"""Where the first release's pickles look for this class."""

from trfkit._tagging.inputs.tagged_file import TaggedFile

__all__ = ["TaggedFile"]
