"""What a submitted file asks for: a study, a recipe if it has a `network`, or a validation if it has `against`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from shoal.core.settings import check
from shoal.ensemble.methods.study import study_type
from shoal.ensemble.methods.training.recipes import recipe_kind
from shoal.ensemble.spec.documents import Document


class Against(Document):
    """The keys that turn a study into a validation."""

    against: str
    ranks: int | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    max_error: float | None = None


def split_validation(document: Mapping[str, Any]) -> tuple[Against, dict[str, Any]]:
    own = check(Against, {key: value for key, value in document.items() if key in Against.model_fields}, "validation")
    return own, {key: value for key, value in document.items() if key not in Against.model_fields}


def check_document(document: Mapping[str, Any]) -> Literal["study", "recipe", "validation"]:
    """Its kind, if its keys are right. Its models and files are loaded only where it runs."""
    if "network" in document:
        check(recipe_kind(document), document, "recipe")
        return "recipe"
    check(study_type(), split_validation(document)[1] if "against" in document else document, "study")
    return "validation" if "against" in document else "study"
