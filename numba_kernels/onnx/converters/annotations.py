"""The types of attributes that several files of converters share."""

from typing import Literal

Flag = Literal[0, 1]
