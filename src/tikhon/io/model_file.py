"""The model file: its sections, and what to say of one that won't open. Loading runs no code."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import tikhon
from tikhon.catalog import entry_of
from tikhon.contracts import Choice
from tikhon.errors import DataWarning, InputError
from tikhon.inference.estimates import Inference
from tikhon.inference.fitted import Fitted
from tikhon.inference.predictor import Predictor
from tikhon.inference.unshrinking import PATIENT, TOO_LONG, DeferredInference, inference_of
from tikhon.io import tags
from tikhon.io.archive import Archive, write_archive
from tikhon.io.codec import Reader, Unsaved, Writer
from tikhon.plain import Plain

if TYPE_CHECKING:
    from tikhon.fitting import Recipe

FORMAT = 2


def write(path: str | PathLike[str], recipe: "Recipe", fitted: Fitted, columns: Any = None) -> None:
    """``columns`` names the table's columns by role, such as the offset's."""
    entry, writer = entry_of(recipe.family), Writer()
    sections = {
        "estimator": entry.classifier if recipe.classify else entry.regressor,
        "arguments": recipe.arguments() | {"risk": _kept(recipe.risk)},
        "predictor": Predictor(**_predictor_fields(fitted.without_rows())),
        "choice": fitted.choice if fitted.model.keeps_rows else replace(fitted.choice, by_row={}),
        "inference": _inference(fitted),
        "columns": columns,
    }
    encoded = {name: writer.encode(section) for name, section in sections.items()}
    write_archive(Path(path), {"format": FORMAT, "release": _release()} | encoded, writer.arrays)


def _inference(fitted: Fitted) -> Inference | None:
    inference = None if fitted.inference is None else inference_of(fitted.inference, PATIENT)
    if (
        inference
        and inference.obstacle == TOO_LONG
        and isinstance(fitted.inference, DeferredInference)
    ):
        message = f"The file gets no intervals for its coefficients. {TOO_LONG}"
        warnings.warn(message, DataWarning, stacklevel=4)
    return inference


def _kept(risk: Any) -> Any:
    """No prediction depends on ``risk``, so a foreign one must not stop saving or loading."""
    if isinstance(risk, str | Real | Plain):
        return risk
    name = getattr(risk, "__name__", "")
    return Unsaved(f"risk, a {type(risk).__name__}", name if name.isidentifier() else None)


def _predictor_fields(predictor: Predictor) -> dict[str, Any]:
    return {field.name: getattr(predictor, field.name) for field in fields(Predictor)}


class Sections:
    """An open file. Each section is decoded, and its classes imported, only when asked for."""

    def __init__(self, archive: Archive, parts: Sequence[Any]) -> None:
        self._header = archive.header
        self._reader = Reader(archive.array, tags.build, parts)
        if self._header["format"] == 1:
            from tikhon.io.migration import Migration, upgraded_header

            self._header, self._reader.build = upgraded_header(self._header), Migration().build

    def estimator(self) -> tuple[str, dict[str, Any]]:
        """Its public name, and its arguments."""
        arguments = self._decode("arguments", dict)
        if isinstance(risk := arguments["risk"], Unsaved):
            arguments["risk"] = self._reader.parts.get(risk.part, risk)
        return self._decode("estimator", str), arguments

    def predictor(self) -> Predictor:
        return self._decode("fitted" if self._header["format"] == 1 else "predictor", Predictor)

    def fitted(self) -> Fitted:
        if isinstance(predictor := self.predictor(), Fitted):
            return predictor
        choice, inference = (
            self._decode("choice", Choice),
            self._decode("inference", Inference | None),
        )
        return Fitted(**_predictor_fields(predictor), choice=choice, inference=inference)

    def columns(self) -> dict[str, Any]:
        return self._decode("columns", dict | None) or {}

    def _decode(self, name: str, kind: Any) -> Any:
        if not isinstance(section := self._reader.decode(self._header.get(name)), kind):
            raise ValueError(f"it holds no {name}")
        return section


@contextmanager
def opened(path: str | PathLike[str], parts: Sequence[Any] = ()) -> Iterator[Sections]:
    """Whatever fails inside the block is put down to the file, and raised as an ``InputError``."""
    header: dict[str, Any] = {}
    with open(path, "rb") as file:
        try:
            archive = Archive(file)
            header |= archive.header
            if header["format"] > FORMAT:
                raise tags.UnknownName(f"this release does not know format {header['format']}")
            yield Sections(archive, parts)
        except InputError:
            raise
        except Exception as error:
            # Damage can surface as nearly any error, in zipfile, NumPy or a model's own checks.
            raise InputError(f"{path} {_diagnosis(error, header)}") from error


def _diagnosis(error: Exception, header: dict[str, Any]) -> str:
    cause, theirs = str(error)[:200] or type(error).__name__, header.get("release")
    unknown = isinstance(error, tags.UnknownName) and header["format"] != 1
    # A later release can differ in ways that have no name, but not in its checksums.
    ours = _numbers(_release())
    later = bool(ours) and _numbers(theirs) > ours and not isinstance(error, BadZipFile)
    if not (unknown or later):
        return (
            f"is not a tikhon model file, or is damaged ({cause}). "
            "Copy it again, or fit the model again."
        )
    release = f" ({'.'.join(map(str, _numbers(theirs)))})" if later else ""
    return f"was saved by a newer tikhon{release}: {cause}. Upgrade to open it."


def _release() -> str | None:
    """None where the source is run without being installed."""
    with suppress(ImportError):
        return tikhon.__version__
    return None


def _numbers(release: Any) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,9}", str(release))[:3]]
