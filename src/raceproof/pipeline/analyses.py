"""The tasks behind `protocol` and `classify`."""

from raceproof.pipeline.tasks import Subject
from raceproof.results import ApproximationClass


def protocol_of(subject: Subject) -> str:
    from raceproof.static import describe_protocol

    return describe_protocol(subject.kernel, subject.launch)


def class_of(subject: Subject) -> ApproximationClass:
    from raceproof.static import classify

    return classify(subject.kernel, subject.launch)
