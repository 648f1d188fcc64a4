"""The part of Chakra's schema that we use, and how its messages are framed in a file.

Chakra's own package would bring about a hundred others, so the fields are declared here.
"""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

VERSION = "0.0.4"
MAX_MESSAGE_BYTES = 64 * 2**20
COLLECTIVES = (
    *("allreduce", "reduce", "allgather", "gather", "scatter", "broadcast", "alltoall"),
    *("reduce_scatter", "reduce_scatter_block"),
)
"""In the order of `comm_type`."""
BARRIER = 9
SIZED_BY_BLOCK = ("allgather", "gather")
"""`comm_size` is the size of the input, which for these is one rank's block."""
Value = bool | int | float | str


class NodeType(IntEnum):
    METADATA = 1
    MEMORY_LOAD = 2
    MEMORY_STORE = 3
    COMPUTE = 4
    SEND = 5
    RECEIVE = 6
    COLLECTIVE = 7


_VALUE_TYPES = (
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string"),
)
_MESSAGES = {
    "Attribute": {
        1: "string name",
        **{3 + 2 * index: f"{kind} {kind}_val" for index, kind in enumerate(_VALUE_TYPES)},
    },
    "Inputs": {1: "bytes values"},
    "Metadata": {1: "string version", 2: "repeated Attribute attr"},
    "Node": {
        1: "uint64 id",
        2: "string name",
        3: "int32 type",
        5: "repeated uint64 data_deps",
        6: "uint64 start_time_micros",
        7: "uint64 duration_micros",
        8: "Inputs inputs",
        10: "repeated Attribute attr",
    },
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")
    constants = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if message_name == "Attribute":
            message.oneof_decl.add(name="value")
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            label = constants.LABEL_REPEATED if repeated else constants.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = constants.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(constants, f"TYPE_{kind.upper()}")
            if name.endswith("_val"):
                field.oneof_index = 0
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()
Metadata, Node = _CLASSES["Metadata"], _CLASSES["Node"]


def attributes_of(message: Any) -> dict[str, Value]:
    return {
        each.name: getattr(each, kind)
        for each in message.attr
        if (kind := each.WhichOneof("value"))
    }


def set_attributes(message: Any, attributes: Mapping[str, Value | None]) -> None:
    kinds = {bool: "bool_val", int: "int64_val", float: "double_val", str: "string_val"}
    for name, value in attributes.items():
        if value is not None:
            message.attr.add(name=name, **{kinds[type(value)]: value})


def framed(message: Any) -> bytes:
    """Serialise a message, prefixed by its length as a varint."""
    body: bytes = message.SerializeToString()
    prefix, length = bytearray(), len(body)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + body


def frames(stream: BinaryIO) -> Iterator[bytes]:
    while byte := stream.read(1):
        length, shift = byte[0] & 0x7F, 7
        while byte[0] & 0x80:
            if not (byte := stream.read(1)) or shift > 28:
                raise DecodeError
            length, shift = length | (byte[0] & 0x7F) << shift, shift + 7
        if length > MAX_MESSAGE_BYTES or len(body := stream.read(length)) < length:
            raise DecodeError
        yield body
