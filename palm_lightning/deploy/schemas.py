"""The bodies of the HTTP API, from which its OpenAPI description is made."""

from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from palm_lightning.errors import InputError

Hand = Literal["left", "right", "unspecified"]
Point = tuple[float, float]


class Enrolment(BaseModel):
    name: str
    hand: Hand = "unspecified"
    photos: list[Base64Bytes] = Field(description="One to three image files of one palm")
    replace: bool = Field(False, description="Replace this hand if it is enrolled, once the new photos have passed")

    @classmethod
    def parsed(cls, content: bytes) -> "Enrolment":
        if content.count(b",") > 1000:  # a value takes far more memory than its text
            raise InputError("The body has more values than an enrolment does.")
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise InputError(first_fault(error.errors(include_input=False), "body")) from None


class Answer(BaseModel):
    warning: str | None = Field(None, description="What the bundle's users must know")


class Problem(Answer):
    error: str
    photos: list[int] | None = Field(None, description="The photos of an enrolment that don't match, from 1")
    replaceable: bool | None = Field(None, description="Whether the enrolment would succeed with `replace`")
    retry_after: int | None = Field(None, description="The seconds until the next attempt is allowed")


class ScanFailure(Answer):
    error: str
    reason: str = Field(description="A stable code, such as `no_hand` or `dark`")
    advice: str = Field(description="One sentence that says what to change")
    photo: int | None = Field(None, description="Which photo of an enrolment failed, from 1")


class Flaw(BaseModel):
    reason: str
    advice: str
    refused: bool = Field(description="Whether the photo can't be verified either, as well as not enrolled")


class Located(Answer):
    frame: list[Point] = Field(description="A and B, in the upright photo's pixels")
    corners: list[Point] = Field(description="Of the ROI")
    confidence: float
    flaw: Flaw | None = Field(description="What keeps this photo from being enrolled")


class Outcome(Answer):
    """It holds no score, which would let a forger improve a fake step by step."""

    match: bool
    name: str | None
    hand: Hand | None
    extrapolated: bool = Field(description="Whether the threshold lies past the measured scores of strangers")


class Enrolled(Answer):
    enrolled: bool = True


class EnrolledPalm(BaseModel):
    name: str
    hand: Hand


class Listing(Answer):
    hands: list[Hand] = Field(description="Those of the person who was named")
    palms: list[EnrolledPalm] = Field(description="The first 100 that were found, by name")
    total: int = Field(description="How many were found")


class Deleted(Answer):
    deleted: int


class Health(BaseModel):
    healthy: bool


def first_fault(faults: Any, *within: str) -> str:
    """And not the default answer, which would echo the photos."""
    return f"{'.'.join(map(str, (*within, *faults[0]['loc'])))}: {faults[0]['msg']}"


def body_of(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Describes a body that its handler reads by itself."""
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema}}}}
