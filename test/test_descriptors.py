"""Our .proto files against tritonclient's, read through gRPC reflection; and gRPC health."""

import pytest
from google.protobuf import descriptor_pb2
from tritonclient.grpc import model_config_pb2, service_pb2

from repository import scale
from wire import refused

MODELS = {"double": scale(2)}


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def unwrap(message, number):
    """The first field of that number in a message whose fields are all length-delimited."""
    while True:
        tag, size, shift, at = message[0], 0, 0, 1
        while shift == 0 or message[at - 1] & 0x80:
            size, shift, at = size | (message[at] & 0x7F) << shift, shift + 7, at + 1
        if tag >> 3 == number:
            return message[at : at + size]
        message = message[at + size :]


def plain(data):
    """A file's descriptor without what says nothing about the wire or about names."""
    file = descriptor_pb2.FileDescriptorProto.FromString(data)
    file.ClearField("options")
    messages = list(file.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for each in message.field:
            each.ClearField("json_name")
    for service in file.service:
        for method in service.method:
            method.ClearField("options")
    return file


@pytest.mark.beyond
@pytest.mark.parametrize("module", [service_pb2, model_config_pb2], ids=lambda m: m.DESCRIPTOR.name)
def test_descriptors_equal_tritonclients(server, module):
    reflect = server.channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    )
    (reply,) = reflect(iter([field(3, module.DESCRIPTOR.name.encode())]))
    ours = plain(unwrap(unwrap(reply, 4), 1))
    assert len(ours.message_type) > 20
    assert ours == plain(module.DESCRIPTOR.serialized_pb)


def test_grpc_health_reports_serving(server):
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


@pytest.mark.beyond
def test_grpc_health_names_an_unknown_service(server):
    with refused("NOT_FOUND", mention="stray"):
        server.channel.unary_unary("/grpc.health.v1.Health/Check")(field(1, b"stray"))
