"""The schemas that the binary gives through reflection are tritonclient's, no more and no less."""

import grpc
import pytest
from google.protobuf import descriptor_pb2, empty_pb2, unknown_fields
from tritonclient.grpc import model_config_pb2, service_pb2

# Field numbers in grpc.reflection's request and response.
FILE_CONTAINING_SYMBOL, LIST_SERVICES = 4, 7
FILE_DESCRIPTOR_RESPONSE, LIST_SERVICES_RESPONSE = 4, 6

SERVICE = "inference.GRPCInferenceService"


@pytest.fixture(scope="module")
def channel(serve_module, tmp_path_factory):
    with grpc.insecure_channel(serve_module(tmp_path_factory.mktemp("empty")).grpc) as channel:
        yield channel


def values(message, number):
    """Returns the values of one field in an encoded message."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def reflect(channel, question, text, answer, version="v1"):
    """Asks one question, and returns the entries of the list that answers it."""
    request = bytes([question << 3 | 2, len(text)]) + text.encode()
    method = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    (response,) = channel.stream_stream(method)(iter([request]), timeout=30)
    (listing,) = values(response, answer)
    return values(listing, 1)


def describe_enum(scope, enum):
    name = f"{scope}.{enum.name}"
    yield f"enum {name}", None
    for value in enum.value:
        yield f"value {name}.{value.name}", value.number


def describe_message(scope, message):
    name = f"{scope}.{message.name}"
    yield f"message {name}", message.options.map_entry
    for field in message.field:
        oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
        yield (
            f"field {name}.{field.name}",
            (field.number, field.type, field.type_name, field.label, oneof, field.proto3_optional),
        )
    for enum in message.enum_type:
        yield from describe_enum(name, enum)
    for nested in message.nested_type:
        yield from describe_message(name, nested)


def describe(encoded_files):
    """Maps every declaration in some files to what matters about it."""
    facts = {}
    for file in map(descriptor_pb2.FileDescriptorProto.FromString, encoded_files):
        facts[f"file {file.name}"] = (file.package, file.syntax, list(file.dependency))
        for enum in file.enum_type:
            facts.update(describe_enum(file.package, enum))
        for message in file.message_type:
            facts.update(describe_message(file.package, message))
        for service in file.service:
            for rpc in service.method:
                facts[f"rpc {file.package}.{service.name}.{rpc.name}"] = (
                    rpc.input_type,
                    rpc.output_type,
                    rpc.client_streaming,
                    rpc.server_streaming,
                )
    return facts


def test_schemas_match_tritonclient(channel):
    served = describe(reflect(channel, FILE_CONTAINING_SYMBOL, SERVICE, FILE_DESCRIPTOR_RESPONSE))
    expected = describe(m.DESCRIPTOR.serialized_pb for m in (service_pb2, model_config_pb2))
    assert f"rpc {SERVICE}.ModelStreamInfer" in expected
    assert "field inference.ModelSequenceBatching.InitialState.data_file" in expected
    assert served == expected


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_lists_the_services(channel, version):
    services = reflect(channel, LIST_SERVICES, "", LIST_SERVICES_RESPONSE, version)
    names = {values(service, 1)[0].decode() for service in services}
    assert {SERVICE, "grpc.health.v1.Health"} <= names
