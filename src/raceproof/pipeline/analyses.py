"""The tasks behind `raceproof protocol` and `raceproof classify`. Each runs in a worker, which loads the engine."""

from raceproof.pipeline.tasks import Subject
from raceproof.results import ApproximationClass


def protocol_of(subject: Subject) -> str:
    from raceproof.static import describe_protocol

    return describe_protocol(subject.kernel, subject.launch)


def class_of(subject: Subject) -> ApproximationClass:
    from raceproof.static import classify

    return classify(subject.kernel, subject.launch)
