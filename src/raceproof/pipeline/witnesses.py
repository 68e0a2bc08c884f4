"""Makes the files of `--save-witness` for each finding: JSON for `raceproof replay`, and a program for nvcc."""

from raceproof.dynamic.replay import cuda_program, witness_file
from raceproof.pipeline.tasks import Subject
from raceproof.project.listing import suffix_of
from raceproof.results import KernelResult


def witness_files(subject: Subject, result: KernelResult) -> tuple[dict[str, str], ...]:
    file = str(subject.unit.source.path)
    saved = [
        witness_file.record(file, subject.options, subject.kernel, subject.launch, subject.rules, finding)
        for finding in (*result.findings, *(result.memory.findings if result.memory else ()))
        if finding.witness
    ]
    if subject.kernel.language != "CUDA" or suffix_of(file) == ".ptx":
        return tuple({".json": witness_file.dumps(each)} for each in saved)
    return tuple(
        {
            ".json": witness_file.dumps(each),
            ".cu": cuda_program.as_program(subject.kernel, each, subject.unit.source.text),
        }
        for each in saved
    )
