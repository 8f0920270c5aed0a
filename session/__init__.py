"""Running graphs: Sessions, plans, back ends, stateful kernels, eager execution and model files."""

from ..opdefs.families import add_family_package

add_family_package(f"{__name__}.kernels")
