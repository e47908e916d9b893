"""The protobuf schema and the operator table agree with the ``onnx`` package."""

import re
import subprocess
import sys

import onnx
from google.protobuf.descriptor import FieldDescriptor  # type: ignore[import-untyped]

from support.paths import ROOT

SOURCE = ROOT / "crates/graph/src"
TOKEN = re.compile(r"message (\w+) \{|(optional|repeated) (\w+) (\w+) = (\d+)|\}")
SAME_ON_THE_WIRE = {"float_data": "bytes", "double_data": "bytes"}


def type_name(field: FieldDescriptor) -> str:
    """Return the type that halfwise should declare for ``field``."""
    if field.message_type:
        return str(field.message_type.name)
    if field.enum_type:
        return "int32"
    kinds = ("float", "int32", "int64", "uint64", "string", "bytes")
    names = {getattr(FieldDescriptor, f"TYPE_{kind.upper()}"): kind for kind in kinds}
    return SAME_ON_THE_WIRE.get(field.name) or names[field.type]


def test_fields_have_their_numbers_and_types() -> None:
    pool = onnx.ModelProto.DESCRIPTOR.file.pool
    text = (SOURCE / "onnx/onnx.proto").read_text()
    path, checked = ["onnx"], 0
    for message, label, declared, name, number in TOKEN.findall(text):
        if message:
            path.append(message)
        elif name:
            field = pool.FindFieldByName(".".join([*path, name]))
            expected = (field.is_repeated, type_name(field), field.number)
            assert (label == "repeated", declared, int(number)) == expected, field.full_name
            checked += 1
        else:
            path.pop()
    assert checked == len(re.findall(r"= \d+", text))


def test_operator_table_is_current() -> None:
    script = [sys.executable, str(ROOT / "scripts/operator_schemas.py")]
    generated = subprocess.run(script, capture_output=True, check=True, text=True).stdout
    assert set(generated.splitlines()) <= set((SOURCE / "schemas.txt").read_text().splitlines())
