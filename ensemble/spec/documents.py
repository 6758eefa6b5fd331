"""Reading users' YAML files into checked objects."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from shoal.core.errors import ShoalError, suggestion
from shoal.core.settings import Checked, check
from shoal.ensemble.io.text import read_text

Source = str | Path | Mapping[str, Any]

_LARGEST_DOCUMENT = 1_000_000


class Document(BaseModel):
    """A section of a user's file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}': {suggestion(str(key), cls.model_fields)}")
        return values


def read(kind: type[Checked], source: Source, overrides: Mapping[str, Any] | None = None) -> tuple[Checked, Path]:
    """A document from a YAML file or a dict, and the folder that its paths are relative to."""
    values, base = load(source, kind.__name__.lower())
    return check(kind, {**values, **(overrides or {})}, where(source, kind.__name__.lower())), base


def where(source: Source, what: str) -> str:
    return what if isinstance(source, Mapping) else str(source)


def load(source: Source, what: str) -> tuple[Mapping[str, Any], Path]:
    if isinstance(source, Mapping):
        return source, Path.cwd()
    path = Path(source)
    if not path.is_file():
        raise ShoalError(f"{path} is not a file: give the path of a YAML {what}")
    if path.stat().st_size > _LARGEST_DOCUMENT:
        raise ShoalError(f"{path} is over 1 MB: give the path of a YAML {what}")
    # Text that is pasted from a web page has no-break spaces, which YAML takes for letters.
    text = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \u00a0]+", lambda gap: " " * len(gap[0]), read_text(path))
    try:
        values = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        raise ShoalError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}; mend the YAML") from None
    except YAMLError:
        raise ShoalError(f"{path} is not readable text: save it as UTF-8") from None
    if not isinstance(values, Mapping):
        raise ShoalError(f"{path} holds no keys: write one 'key: value' on each line")
    return values, path.absolute().parent


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE from a command line. The value is read as in a study."""
    key, equals, value = text.partition("=")
    if not equals:
        raise ShoalError(f"--set {text} has no value: write KEY=VALUE, such as viscosity=0.01")
    try:
        return key.strip(), YAML(typ="safe", pure=True).load(value)
    except YAMLError:
        return key.strip(), value.strip()
