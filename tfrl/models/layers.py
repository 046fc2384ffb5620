"""Looking inside Keras models."""

import contextlib
from collections.abc import Iterator

import keras


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and all those inside it, each once. Keras lists them publicly for models alone."""
    found = {id(layer): layer}
    for one in (waiting := [layer]):
        for value in vars(one).values():
            members = value if isinstance(value, list | tuple) else [value]
            if isinstance(value, dict):
                members = list(value.values())
            fresh = {id(member): member for member in members if isinstance(member, keras.Layer)}
            waiting += [member for key, member in fresh.items() if key not in found]
            found |= fresh
    return list(found.values())


def layers_by_weights(model: keras.Layer) -> dict[str, keras.Layer]:
    """Its layers that hold weights, under names that a rebuilt model gives to the same layers."""
    places = {id(weight): str(place) for place, weight in enumerate(model.weights)}
    return {
        " ".join([type(layer).__name__, *(places[id(weight)] for weight in layer.weights)]): layer
        for layer in sublayers(model)
        if layer.weights and all(id(weight) in places for weight in layer.weights)
    }


def learnable_variables(network: keras.Layer) -> list[keras.Variable]:
    """Those that would be trainable if no layer were frozen."""
    layers = [(layer, layer.trainable) for layer in sublayers(network)]
    variables = [(variable, variable.trainable) for variable in network.variables]
    for layer, _ in layers:
        layer.trainable = True
    learnable = network.trainable_variables
    for one, trainable in (*layers, *variables):  # Outer layers come first, and set those inside them.
        one.trainable = trainable
    return learnable


@contextlib.contextmanager
def in_float32(model: keras.Layer) -> Iterator[None]:
    """Its layers of mixed precision compute in their weights' own type meanwhile."""
    mixed = [(layer, layer.dtype_policy) for layer in sublayers(model) if layer.dtype_policy.name.startswith("mixed")]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy
