"""Convert msgspec's decoding errors to `InputError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from erc_stream.errors import InputError

_QUOTED_VALUE = re.compile(r"(?<=value) .*(?= - at `)", re.DOTALL)


@contextmanager
def translate_decode_errors(description: str) -> Iterator[None]:
    """Raise `InputError` if a msgspec call in the block fails to decode its input.

    The message names the field but not its value, so it is safe to log.

    Args:
        description: What is being decoded, such as "chunk".
    """
    try:
        yield
    except msgspec.DecodeError as error:
        raise InputError(f"not a valid {description}: {_QUOTED_VALUE.sub('', str(error))}") from None
    except UnicodeError:
        raise InputError(f"not a valid {description}: its text is not UTF-8") from None
    except RecursionError:
        raise InputError(f"not a valid {description}: it is nested too deeply") from None
