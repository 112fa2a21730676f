"""Word error rates, by meeteval."""

from collections.abc import Mapping
from typing import NamedTuple


class WordErrors(NamedTuple):
    errors: int  #: substitutions, deletions and insertions
    words: int  #: in the reference


def word_errors(
    hypothesis: str | Mapping[str, str], *, reference: str | Mapping[str, str]
) -> WordErrors:
    """The parts of the word error rate (WER). Needs the ``meeting-scores`` extra.

    Args:
        hypothesis: The words that were recognised, or all those of each speaker.
        reference: The same for the true words. Nothing is normalised.

    Returns:
        The errors, of which WER is ``errors / words``. By speaker it is cpWER, which pairs the
        speakers so that the errors are fewest.
    """
    from meeteval.wer import cp_word_error_rate, siso_word_error_rate

    if isinstance(reference, str):
        found = siso_word_error_rate(reference, hypothesis)
    else:
        found = cp_word_error_rate(reference, hypothesis or {"": ""})
    return WordErrors(found.errors, found.length)
