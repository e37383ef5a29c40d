from kernbench.cli import options
from kernbench.report.formats import Format, show
from kernbench.report.table import Column, Table
from kernbench.runs.settings import short


def methods(
    only: options.Methods = None,
    plugins: options.Plugins = None,
    device: options.Device = "auto",
    form: options.FormatOption = Format.table,
) -> None:
    """List the methods, with their full names, formulas, options and sources."""
    from kernbench.hardware import runtime
    from kernbench.regularizers.methods.options import REQUIRED
    from kernbench.regularizers.methods.registry import find

    rows = []
    for method in map(find, options.method_names(only, plugins, plain=True)):
        defaults = (f"{o.name}={'?' if o.default is REQUIRED else short(o.default)}" for o in method.options.values())
        rows.append(
            {
                "method": method.name,
                "name": method.title,
                "formula": method.summary,
                "options": ", ".join(defaults),
                "source": method.source,
            }
        )
    notes = ["K is a weight as an M × D matrix, and N(K) = Σ (‖k‖² − 1)² over its rows. Options show their defaults."]
    environment = runtime.environment(runtime.choose_device(device), "fp32")
    show(Table("Methods", [Column(key, key) for key in rows[0]], rows, environment, notes), form)
