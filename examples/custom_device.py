"""A custom device that rounds every result to bfloat16, to see what that does to a sum."""

import numpy as np

import opweave as ow
from opweave import ops


class Rounding(ow.devices.Device):
    """Its payloads are ordinary tensors."""

    def copy_in(self, tensor):
        if tensor.dtype == "float32":
            tensor = ops.cast(ops.cast(tensor, "bfloat16"), "float32")
        return self.wrap(tensor, tensor.dtype)

    def copy_out(self, tensor):
        return tensor.payload

    def execute(self, op):
        inputs = [(x if self.holds(x) else self.copy_in(x)).payload for x in op.inputs]
        return [self.copy_in(y) for y in op.replace(inputs=inputs, device="CPU:0").run()]


def count_to(limit):
    total = ops.constant(0.0)
    for _ in range(limit):
        total += 1
    return total


def main():
    name = "/job:localhost/replica:0/task:0/device:ROUNDING:0"
    device = ow.eager.current_context().add_device(Rounding(name))
    exact = count_to(300)
    with ow.device(device):
        rounded = count_to(300)
    print(f"in float32: {exact:g}, and on {rounded.device}: {rounded:g}")
    # bfloat16 has 8 significant bits, so 256 + 1 rounds back to 256.
    np.testing.assert_array_equal([exact, rounded], [300, 256])


if __name__ == "__main__":
    main()
