"""Turn the new values of variables into steps that write them in place and cannot fail.

The elementwise work that leads to a new value is gathered into one expression. Variables whose
expressions read each other, such as a weight and its optimizer's slots, are written in one pass.
The steps that this bypasses are pruned later, unless something else reads their results.
"""

from __future__ import annotations

from collections.abc import Mapping

from .builder import Builder
from .expressions import Apply, Literal, Load, Node, Store, replace_loads, walk
from .kernels.in_place import InPlaceMap, may_decline
from .memory import Buffer, View, allocate

_MAX_NODES = 96
_MAX_DEPTH = 48
_MIN_TRANSPOSED_BYTES = 32 << 10


def assignments(builder: Builder, values: Mapping[View, View]) -> list[InPlaceMap]:
    """Make the steps that give each variable's memory its new value. They may run in any order."""
    inliner = _Inliner(builder, {view.buffer for view in values})
    stores = [Store(view, inliner.expression(value, _MAX_DEPTH)) for view, value in values.items()]
    copies: dict[Buffer, Buffer] = {}

    def safely(view: View) -> Node:
        """An old value that is not read position for position is read from a copy."""
        if _is_transposed(view):  # A copy transposes a square at a time, which is far quicker.
            return Load(builder.once(("transposed", view), lambda: builder.contiguous(view)))
        if view in values or view.buffer not in inliner.variables:
            return Load(view)
        if view.buffer not in copies:
            whole = view.whole()
            copies[view.buffer] = builder.copy(whole, allocate(view.dtype, whole.shape)).buffer
        return Load(view._replace(buffer=copies[view.buffer]))

    stores = replace_loads(stores, safely)
    groups = {store.view: [store] for store in stores}
    for store in stores:
        for view in _loads(store.node):
            if (other := groups.get(view)) and other is not groups[store.view]:
                other += groups[store.view]
                groups.update((x.view, other) for x in other)
    return [InPlaceMap(group) for group in {id(x): x for x in groups.values()}.values()]


def _is_transposed(view: View) -> bool:
    is_large = view.nbytes >= _MIN_TRANSPOSED_BYTES
    return is_large and 1 in view.strides and view.strides[-1] not in (0, 1)


def _loads(node: Node) -> list[View]:
    return list(dict.fromkeys(x.view for x in walk([node]) if isinstance(x, Load)))


class _Inliner:
    def __init__(self, builder: Builder, variables: set[Buffer]) -> None:
        self._builder, self.variables = builder, variables
        self._known: dict[View, Node] = {}

    def expression(self, view: View, depth: int) -> Node:
        if view not in self._known:
            self._known[view] = (depth and self._expanded(view, depth - 1)) or Load(view)
        return self._known[view]

    def _expanded(self, view: View, depth: int) -> Node | None:
        node = self._builder.expression_of(view)
        if node is None or not all(isinstance(x, Apply | Literal | Load) for x in walk([node])):
            return None
        if may_decline(node, self._builder.target):
            return None
        ((_, node),) = replace_loads([Store(view, node)], lambda x: self.expression(x, depth))
        large = [x.buffer for x in _loads(node) if x.nbytes >= view.nbytes]
        # Otherwise it would keep several large temporaries alive in place of one.
        pays = len(large) <= 1 or not self.variables.isdisjoint(large)
        return node if pays and len(walk([node])) <= _MAX_NODES else None
