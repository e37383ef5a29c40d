"""A suite's variants against the methods that they name."""

from collections.abc import Iterator, Sequence
from typing import Any

from kernbench.errors import InputError, blaming, unknown
from kernbench.regularizers.methods import registry
from kernbench.regularizers.methods.method import Method
from kernbench.runs.settings import WRITTEN
from kernbench.suite import schema
from kernbench.suite.expansion import Suite, Variant


def method_of(suite: Suite, variant: Variant) -> Method:
    if variant.method not in registry.everything():
        problem = unknown("method", variant.method, registry.METHODS)
        where = suite.where("methods", variant.entry)
        raise InputError(f"{where}: {problem} A label of your own needs `method:` beside it.")
    return registry.METHODS[variant.method]


def idle_settings(method: Method) -> dict[str, Any]:
    """The settings that the method has no use for, with the values that they then take."""
    has = {"run": True, "method": True, "layers": bool(method.parts), "penalty": method.penalty is not None}
    return {name: key.idle for name, key in WRITTEN.items() if not has[key.owner]}


def settle(suite: Suite, variant: Variant, model: str, precisions: Sequence[str]) -> dict[str, Any]:
    """All of a run's settings but those of its data, model and seed. `precisions[0]` is what auto means."""
    method, entry = method_of(suite, variant), ("methods", variant.entry)
    idle = idle_settings(method)
    if useless := sorted(variant.written & idle.keys()):
        raise InputError(f"{suite.where(*entry, useless[0])}: {method.name} has no penalty. Remove it.")
    options = _options(suite, variant, method)
    if variant.settings["normalize"] and "normalize" in method.options:
        raise InputError(
            f"{suite.where('normalize')}: {method.name} has an option of that name. Write it under each method."
        )
    precision = precisions[0] if variant.settings["precision"] == "auto" else variant.settings["precision"]
    if precision not in precisions:
        raise InputError(f"{suite.where('precision')}: this device has no {precision}. Use {' or '.join(precisions)}.")
    own = {"method": method.name, "options": options, "plugin": method.plugin, "precision": precision}
    return variant.settings | {"layers": variant.layers_on(model)} | idle | own


def warnings(suite: Suite) -> Iterator[str]:
    """What is allowed, but may not be meant."""
    automatic = any(each.settings["strength"] and method_of(suite, each).penalty for each in suite.variants)
    if ("strength",) in suite.origins and not automatic:
        yield f"warning: {suite.where('strength')}: it changes nothing, as no coefficient here is auto"
    for name in sorted(suite.overriding if automatic else suite.overriding - {"strength"}):
        yield from _unreached(suite, name)


def _unreached(suite: Suite, name: str) -> Iterator[str]:
    """A setting that is written over another suite may lose to values that its writer does not see."""
    users = [variant for variant in suite.variants if name not in idle_settings(method_of(suite, variant))]
    if not users:
        yield f"warning: {suite.where(name)}: it changes nothing, as no method here has a use for it"
    inherited = []
    for entry in dict.fromkeys(variant.entry for variant in users if name in variant.written):
        origin = suite.origins.get(("methods", entry, name)) or suite.origins["methods", entry, "sweep"]
        if origin != suite.origins[name,] and not origin.startswith("--set"):
            inherited.append(entry)
    if inherited:
        yield (
            f"warning: {suite.where(name)}: it loses to the inherited values of {', '.join(inherited)}. "
            f"Write it under each, or use --set {name}=VALUE."
        )


def _options(suite: Suite, variant: Variant, method: Method) -> dict[str, Any]:
    entry = ("methods", variant.entry)
    if clash := sorted(method.options.keys() & schema.Entry.model_fields.keys() - set(schema.YIELDING)):
        raise InputError(f"{method.source}: the option name {clash[0]!r} is a setting of kernbench. Choose another.")
    for name, value in variant.options.items():
        with blaming(suite.where(*entry, name)):
            if name not in method.options:
                choices = [*method.options, *schema.Entry.model_fields]
                raise InputError(f"{method.name} has no such option: {unknown('key', name, choices)}")
            method.options[name].check(value)
    with blaming(suite.where(*entry)):
        resolved = method.resolve(variant.options)
    # A plug-in's other defaults need not fit in JSON, and its source already stands for them.
    return {k: v for k, v in resolved.items() if k in variant.options or isinstance(v, int | float | str)}
