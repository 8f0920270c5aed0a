"""Seeded damage to bytes, arrays, messages and graphs."""

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

import opweave as ow
from opweave.schemas.tensors import Literal

_SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 17, 65)
_HUGE = (2**31 - 1, -(2**31), 2**31 - 2, 2**30, 2**32, 2**32 + 1, 2**40, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e12, -1e12, 3e38, np.inf, -np.inf, np.nan)
_WORDS = ("", "x", "^x", "x:1", "x:-1", "a:b:0", ":", "\0", "é", "../x", "%s{}", "SAME", "NCHW")
_TOKENS = (b"\0", b"\xff" * 4, b"\xff" * 9 + b"\x01", b"\x80", b"\x7f", b"{", b"'", b"9" * 20)


def number(draw, bits=64):
    chosen = draw.choice(_SMALL if draw.chance(0.6) else _HUGE)
    return max(min(chosen, 2 ** (bits - 1) - 1), -(2 ** (bits - 1)))


def damaged_bytes(data, draw):
    data = bytearray(data)
    for _ in range(draw.integer(1, 3)):
        at, other = draw.integer(0, len(data)), draw.integer(0, len(data))
        fresh = draw.choice([draw.random.bytes(1), draw.choice(_TOKENS), data[other:][:8], b""])
        data[at : at + draw.choice([0, 1, len(fresh), len(fresh)])] = fresh
    return bytes(data)


def damaged_array(array, draw):
    """Of the same dtype, with other elements or another shape."""
    if not array.size or draw.chance(0.3):
        shape = list(array.shape)
        axis = draw.integer(0, len(shape))
        shape[axis : axis + draw.integer(0, 1)] = draw.choice([[], [0], [1], [2], [5]])
        return np.resize(array if array.size else draw.array([1], array.dtype), shape)
    array, dtype = array.copy(), ow.as_dtype(array.dtype)
    for index in range(array.size) if draw.chance(0.2) else [draw.integer(0, array.size - 1)]:
        if dtype == "string":
            array.flat[index] = damaged_bytes(array.flat[index], draw)
        else:
            value = draw.choice(_FLOATS) if dtype.is_floating else number(draw, 8 * array.itemsize)
            with np.errstate(all="ignore"):
                array.flat[index] = np.array(value).astype(array.dtype)
        if index > 8:
            break
    return array


def damage_any_field(message, draw):
    """Go down to some field, and clear it, repeat it or give it another value."""
    present = sorted((field for field, _ in message.ListFields()), key=lambda field: field.number)
    fields = present if present and draw.chance(0.9) else list(message.DESCRIPTOR.fields)
    if not fields:
        return
    field = draw.choice(fields)
    held = getattr(message, field.name)
    if draw.chance(0.06):
        message.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        _damage_map(held, field.message_type.fields_by_name["value"], draw)
    elif hasattr(held, "append"):
        _damage_list(held, field, draw)
    elif field.message_type:
        held.SetInParent()
        damage_any_field(held, draw)
    else:
        setattr(message, field.name, _other_value(field, held, draw))


def _damage_map(items, field, draw):
    if not items:
        return
    key = draw.choice(sorted(items))
    if draw.chance(0.15):
        del items[key]
    elif field.message_type:
        damage_any_field(items[key], draw)
    else:
        items[key] = _other_value(field, items[key], draw)


def _damage_list(items, field, draw):
    if not items:
        items.add() if field.message_type else items.append(_other_value(field, None, draw))
        return
    index = draw.integer(0, len(items) - 1)
    if draw.chance(0.1):
        del items[index]
    elif draw.chance(0.1):
        items.append(items[index])
    elif field.message_type:
        damage_any_field(items[index], draw)
    else:
        items[index] = _other_value(field, items[index], draw)


def _other_value(field, old, draw):
    if field.cpp_type == Field.CPPTYPE_STRING:
        is_text = field.type == Field.TYPE_STRING
        data = draw.choice(_WORDS).encode()
        if old and draw.chance():
            data = damaged_bytes(old.encode() if is_text else old, draw)
        return data.decode(errors="ignore") if is_text else data
    if field.cpp_type == Field.CPPTYPE_ENUM:
        return draw.choice([value.number for value in field.enum_type.values])
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return not old
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        return draw.choice(_FLOATS)
    value = number(
        draw, 32 if field.cpp_type in (Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32) else 64
    )
    return abs(value) if field.cpp_type in (Field.CPPTYPE_UINT32, Field.CPPTYPE_UINT64) else value


def _some_nodes(graph_def, draw):
    bodies = [x.node_def for x in graph_def.library.function if x.node_def]
    return draw.choice(bodies) if bodies and draw.chance() else graph_def.node


def damage_numbers(graph_def, draw):
    """Change a constant or an attr. The graph stays well formed, so this reaches the kernels."""
    nodes = _some_nodes(graph_def, draw)
    kinds = ("tensor", "i", "f", "b", "s", "list", "shape")
    values = [node.attr[name] for node in nodes for name in sorted(node.attr)]
    if not (values := [value for value in values if value.WhichOneof("value") in kinds]):
        return
    value = draw.choice(values)
    if not value.HasField("tensor"):
        damage_any_field(value, draw)
        return
    try:
        literal = Literal.from_proto(value.tensor)
        array = damaged_array(literal.array, draw)
    except ow.Error:
        return
    value.tensor.Clear()
    Literal.adopt(array, literal.dtype).write_to(value.tensor)


def damage_structure(graph_def, draw):
    nodes = _some_nodes(graph_def, draw)
    if not nodes or draw.chance(0.3):
        damage_any_field(graph_def, draw)
        return
    node, other = draw.choice(nodes), draw.choice(nodes)
    kind = draw.choice(["rewire", "rewire", "drop input", "control", "op", "remove", "attr"])
    if kind == "rewire" and node.input and other.input:
        node.input[draw.integer(0, len(node.input) - 1)] = draw.choice(other.input)
    elif kind == "drop input" and node.input:
        node.input.pop()
    elif kind == "control":
        node.input.append(f"^{other.name}")
    elif kind == "op":
        node.op = other.op
    elif kind == "remove":
        nodes.remove(node)
    elif node.attr and other.attr:
        name = draw.choice(sorted(node.attr))
        donor = name if name in other.attr else draw.choice(sorted(other.attr))
        if graph_def.library.function and node.attr[name].HasField("func"):
            node.attr[name].func.name = draw.choice(graph_def.library.function).signature.name
        else:
            node.attr[name].CopyFrom(other.attr[donor])
