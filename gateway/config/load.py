"""Turns a config file into a Config, or into an error that names the file, the key and the likely fix."""

from pathlib import Path

from pydantic import ValidationError

from gateway.config.checks import find_problems
from gateway.config.document import Document
from gateway.config.explain import explain
from gateway.config.paths import resolve_paths, section_of
from gateway.config.problem import ConfigProblem
from gateway.config.quality_records import QualityError, read_qualities
from gateway.config.schema import Config


def load_config(path: Path) -> Config:
    """Raises ConfigError."""
    document = Document(path)
    folder = path.absolute().parent
    resolve_paths(document.data, folder)
    _refuse_empty_api_keys(document)

    try:
        config = Config.model_validate(document.data, context=folder)
    except ValidationError as invalid:
        raise document.error(*explain(invalid)) from None

    if problems := list(find_problems(config)):
        raise document.error(*problems)

    try:
        return config.with_qualities(read_qualities(config))
    except QualityError as error:
        raise document.error(error.problem) from None


def _refuse_empty_api_keys(document: Document) -> None:
    """The schema gives an empty key its default, which here would open the gateway to everyone."""
    server = section_of(document.data, "server")
    if "api_keys" in server and server["api_keys"] in (None, ""):
        message = "is empty; give a key, or remove it to serve without keys"
        raise document.error(ConfigProblem(("server", "api_keys"), message))
