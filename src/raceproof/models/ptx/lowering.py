from raceproof.ir.values import Value
from raceproof.models.call import Call, NoModelError


def lower_assembly(call: Call, text: str, constraints: str) -> list[Value]:
    raise NoModelError("inline PTX is not modelled")
